# A policy for the site whose log this package makes up.
version: 1

limits:
  api: {rate: 120/minute, burst: 60}
  hourly: {rate: 1500/hour, algorithm: sliding_counter}
  reports: {in_flight: 2, queue: 5s}
  login: {rate: 10/15m, key: address, failures_only: true, ban: 30m}

default: [api, hourly]
routes:
  GET /api/search: [{limit: api, cost: 3}, hourly]
  GET /api/reports/{id}: [api, hourly, reports]
  POST /login: [api, login]
  GET /healthz: exempt
