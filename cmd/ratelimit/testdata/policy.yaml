version: 1
limits:
  api: {rate: 60/minute, key: address}
  login: {rate: 3/hour, key: address, failures_only: true}
default: api
routes:
  POST /login: [api, login]
