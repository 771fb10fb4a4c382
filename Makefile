MODULES := . examples tools
TOOLS := $(CURDIR)/.tools/bin
LINTER := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
FUZZTIME ?= 3m
SOAKTIME ?= 10m

.PHONY: test lint cross bench compare fuzz soak mutate

# Tests every module with the race detector, on real servers and a real browser. It fetches those into .tools.
test:
	@scripts/test.sh $(MODULES)

lint: $(TOOLS)/golangci-lint
	@set -ex; for m in $(MODULES); do \
		(cd $$m; go build -o /dev/null ./...; go vet ./...; go mod tidy -diff; $(TOOLS)/golangci-lint run); \
	done

$(TOOLS)/golangci-lint:
	@echo "Fetching golangci-lint into .tools/bin"
	GOBIN=$(TOOLS) go install $(LINTER)

# Builds for other systems, and runs the tests as 32-bit.
cross:
	@set -ex; for target in windows/amd64 darwin/arm64 linux/arm64; do \
		GOOS=$${target%/*} GOARCH=$${target#*/} go vet ./...; \
	done
	PATH="$$PATH:$(TOOLS)" GOARCH=386 go test ./...

# Pass flags with BENCH, as in: make bench BENCH='-run Redis'
bench:
	PATH="$$PATH:$(TOOLS)" go run -C tools ./bench $(BENCH)

# Times this tree against a commit, as in: make compare BASE=main BENCH='-run Take'
compare:
	PATH="$$PATH:$(TOOLS)" tools/compare.sh $(BASE) $(BENCH)

fuzz:
	@set -e; for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done

soak:
	PATH="$$PATH:$(TOOLS)" go test -C tools -v -count 1 -timeout 0 ./soak -soak $(SOAKTIME)

# Makes one small mistake at a time, and lists those that no test notices. Pass flags and packages with
# MUTATE, as in: make mutate MUTATE='-sample 100 internal/engine'
mutate:
	PATH="$$PATH:$(TOOLS)" go run -C tools ./mutate $(MUTATE)
