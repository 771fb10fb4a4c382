version: 1
limits: {api: 60/minute}
default: api
