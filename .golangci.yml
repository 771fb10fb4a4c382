version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    testifylint:
      disable:
        - require-error
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/ratelimit/ratelimit
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
