# The limits that servers of two releases share. server/main.go makes the same ones in code.
version: 1
limits:
  token: {rate: 6/1000h, algorithm: token_bucket}
  leaky: {rate: 6/1000h, algorithm: leaky_bucket, burst: 1}
  fixed: {rate: 6/1000h, algorithm: fixed_window}
  log: {rate: 6/1000h, algorithm: sliding_log}
  counter: {rate: 6/1000h, algorithm: sliding_counter}
  day: {rate: 6/day, time_zone: Europe/Paris}
  month: 6/month
  ban: {rate: 6/1000h, algorithm: sliding_log, ban: 2000h}
  account: {rate: 6/1000h, key: account}
  joined: {rate: 6/1000h, key: [account, address]}
default: token
routes:
  /token_bucket: token
  /leaky_bucket: leaky
  /fixed_window: fixed
  /sliding_log: log
  /sliding_counter: counter
  /day: day
  /month: month
  /ban: ban
  /account: account
  /joined: joined
