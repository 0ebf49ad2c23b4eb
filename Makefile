# docs/development.md describes the targets.

# Every module. Name some to check only those, as in: make test MODULES="redislimit test"
MODULES ?= $(patsubst %/go.mod,%,$(wildcard ./go.mod */go.mod */*/go.mod))
FUZZTIME ?= 30s
SOAK ?= 10m

GOLANGCI_LINT := go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

# The workspace would hide a missing requirement, and raise every module's dependencies to the highest version of any.
export GOWORK := off

# $(call each,COMMAND,MODULES) runs a command in each of the modules, and stops at the first failure.
define newline


endef
each = $(foreach module,$(2),cd $(module) && $(1)$(newline))

.PHONY: test race vet tidy-check linter lint fuzz soak bench results timing release

# Go's test cache does not notice changes outside a module, and some tests read the docs or other modules: hence -count=1.
test:
	@command -v redis-server >/dev/null || echo "No redis-server on the PATH: the tests that need one are skipped."
	$(call each,go test -count=1 ./...,$(MODULES))
	$(call each,go test -tags sluice_sched -run Sched ./...,$(filter test,$(MODULES)))

race:
	$(call each,go test -race -short ./...,$(MODULES))

vet:
	$(call each,go vet ./...,$(MODULES))

tidy-check:
	$(call each,go mod tidy -diff,$(MODULES))

# Fetches and compiles the linter, which lint would otherwise do first.
linter:
	$(GOLANGCI_LINT) version

# Only the root module and test/ have files behind these build tags.
lint:
	$(call each,$(GOLANGCI_LINT) run ./...,$(MODULES))
	$(call each,$(GOLANGCI_LINT) run --build-tags sluice_sched --build-tags sluice_noasm ./...,$(filter . test,$(MODULES)))

# go test fuzzes one function at a time.
fuzz:
	@set -e; for module in $(MODULES); do \
		packages=$$(go -C $$module list ./...); \
		for package in $$packages; do \
			tests=$$(go -C $$module test -list '^Fuzz' $$package); \
			for name in $$(echo "$$tests" | grep '^Fuzz'); do \
				echo "$$name in $$package"; \
				go -C $$module test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) $$package; \
			done; \
		done; \
	done

soak:
	cd bench && go test -v -timeout 0 ./soak -soak $(SOAK)

bench results timing:
	@$(MAKE) --no-print-directory -C bench $@

# make puts a VERSION from its command line into the environment.
release:
	@scripts/release "$$VERSION"
