# The command's tests, and its fuzzer.
CLI_TESTS = $(wildcard tests/cli/*_test.sh)
CLI_INTEROP_TESTS = $(wildcard tests/cli/*_interop.py)
TESTS += $(CLI_TESTS)
INTEROP_TESTS += $(CLI_INTEROP_TESTS)
$(CLI_TESTS) $(CLI_INTEROP_TESTS): | $(BUILD)/stagetimer
tests/cli/agreement_test.sh: | $(BUILD)/tests/cli/producer
tests/cli/intervals_test.sh: | $(BUILD)/tests/cli/staller $(BUILD)/tests/cli/launcher

CLI_TRACE_WRITERS = $(addprefix $(BUILD)/tests/cli/,producer staller launcher)
$(CLI_TRACE_WRITERS): FLAGS = -O0 $(EXTERN)
$(CLI_TRACE_WRITERS): $(IMPLEMENTATION)

FUZZ_CC ?= clang
FUZZ_SECONDS ?= 600
FUZZ_SOURCES = tests/cli/fuzz.c $(filter-out %/main.c,$(CLI_SOURCES))

# The small window makes values cross its end often.
$(BUILD)/fuzz/readers: $(FUZZ_SOURCES) $(CLI_HEADERS)
	@mkdir -p $(@D)
	$(FUZZ_CC) -std=c99 -pthread -I. $(CFLAGS) -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	    -DSTAGETIMER_ZLIB -DFIRST_WINDOW=64 $(FUZZ_SOURCES) -o $@ -lz

# The corpus and any findings stay in $(BUILD)/fuzz.
.PHONY: fuzz
fuzz: $(BUILD)/fuzz/readers
	mkdir -p $(<D)/corpus
	gzip -c tests/cli/samples/proton.json > $(<D)/corpus/gzip
	iconv -f UTF-8 -t UTF-16 tests/cli/samples/ours.json > $(<D)/corpus/utf-16
	cd $(<D) && ./readers -max_total_time=$(FUZZ_SECONDS) -max_len=8192 -timeout=10 -close_fd_mask=3 \
	    -dict=$(CURDIR)/tests/cli/fuzz.dict corpus $(CURDIR)/tests/cli/samples
