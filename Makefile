GOLANGCI_LINT := go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
FUZZTIME ?= 30s
SOAK ?= 10m

.PHONY: test linter lint bench results fuzz soak

test:
	@command -v redis-server >/dev/null || echo "No redis-server on the PATH: the tests that need one are skipped."
	go test ./...
	go test -tags sluice_sched -run Sched .
	cd bench && go test ./...

# Fetches and compiles the linter, which lint would otherwise do first.
linter:
	$(GOLANGCI_LINT) version

lint:
	$(GOLANGCI_LINT) run ./...
	$(GOLANGCI_LINT) run --build-tags sluice_sched,sluice_noasm . ./internal/word ./internal/clock ./internal/sched
	cd bench && $(GOLANGCI_LINT) run ./...

bench results:
	@$(MAKE) --no-print-directory -C bench $@

# go test fuzzes one function at a time.
fuzz:
	@set -e; for package in $$(go list ./...); do \
		for name in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			echo "$$name in $$package"; \
			go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done

soak:
	go test -v -timeout 0 -run '^TestSoak$$' . -soak $(SOAK)
