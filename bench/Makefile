# BENCH picks rows (Allow/token-bucket), COUNT is the samples a row, and SCALE multiplies their length.
COUNT ?= 6
SCALE ?= 1
RAW ?= $(lastword $(sort $(wildcard out/2*.txt)))

# A regexp goes through the environment, so that neither make nor the shell reads its $ or quotes.
override BENCH := $(value BENCH)
export BENCH

MEASURE = go run ./cmd/measure -count $(COUNT) -scale $(SCALE)

.PHONY: bench results timing page targets

# The quick rows, with benchstat's main tables and a summary. It writes only to out/.
bench:
	@echo "The first run downloads and compiles the peers, which takes a minute or two."
	@$(MEASURE) -bench "$$BENCH"

# Every row and the simulations, into ../results. A failed run leaves the last one in place.
results:
	@mkdir -p out
	$(MEASURE) -bench . -command "make results" -out out/results.txt > out/results-benchstat.txt
	go run ./cmd/report -raw out/results.txt -dir ../results

# The checks that bound wall-clock time or rate.
timing:
	go test -count=1 -v ./redis -timing

# The page and its charts again, from the raw file in ../results.
page:
	go run ./cmd/report -raw ../results/raw.txt -dir ../results

# Each speed target, from the newest raw file or from RAW.
targets:
	@go run ./cmd/targets $(RAW)
