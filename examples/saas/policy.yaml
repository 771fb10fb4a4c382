version: 1
headers: [default, ietf]

limits:                     # what an anonymous caller gets
  api: 60/minute
  tokens: 2000/month
  completions: {in_flight: 2, queue: 2s}
  site: {rate: 5000/second, key: all}
  login-account: {rate: 5/15m, algorithm: sliding_log, key: account, failures_only: true}
  login-address: {rate: 20/hour, key: address, failures_only: true, ban: 1h}

plans:
  free: {api: 600/minute, tokens: 10000/month}
  paid: {api: {rate: 6000/minute, burst: 500}, tokens: 1000000/month, completions: 20}

default: [api, site]
routes:
  GET /api/items: [api, site]
  GET /api/reports: [{limit: api, cost: 10}, {limit: site, headroom: 20%}]
  POST /api/complete: [api, site, completions, {limit: tokens, estimate: true}]
  POST /login: [api, login-account, login-address]
  GET /metrics: exempt

exceptions:
  - callers: [customer-3]
    limits: {api: 20000/minute}
