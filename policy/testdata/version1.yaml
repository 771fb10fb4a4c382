# Every release must read this file with the same meaning. It uses all of version 1: do not edit it.
version: 1
headers: [default, legacy, ietf]
trusted_proxies: [10.0.0.0/8, "fd00::/8", 172.16.0.1]
trust_unix_socket: true
proxy_header: X-Real-IP
ipv6_prefix: 64

limits:
  api: 60/minute
  bursty: {rate: 10/second, algorithm: token_bucket, burst: 30}
  smooth: {rate: 5 per second, algorithm: leaky_bucket, burst: 3}
  daily: {rate: 1k/day, time_zone: UTC}
  tokens: 2000/month
  hourly: {rate: 100/hour, algorithm: fixed_window, queue: {wait: 1m30s, waiters: 10}}
  weekly: {rate: 5_000/week, algorithm: sliding_counter, key: [caller, address]}
  site: {rate: 500/second, key: all}
  uploads: {in_flight: 2, queue: 500ms}
  login:
    rate: 5/15m
    algorithm: sliding_log
    key: account
    failures_only: true
    ban: 1h
  trial: {rate: 1/minute, dry_run: true}

plans:
  free: &free {api: 600/minute, tokens: 10000/month}
  student: *free
  paid: {api: {rate: 6000/minute, burst: 500}, tokens: unlimited, uploads: 20}

default: [api, trial]
routes:
  GET /items/{id}: [api, bursty, daily]
  GET /reports/: [{limit: api, cost: 10}, {limit: site, headroom: 20%}]
  POST /complete: [{limit: tokens, cost: 500, estimate: true}, smooth]
  PUT /files/{path...}: [uploads, hourly, weekly]
  POST /login: login
  GET admin.example.com/{$}: site
  GET /metrics: exempt

exceptions:
  - {callers: [partner], limits: {api: 20000/minute}}
  - {addresses: [198.51.100.0/24], plan: paid}
  - {addresses: 203.0.113.9, exempt: true}
