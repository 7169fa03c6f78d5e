BENCHES = scopes serving monotonic memory writers $(if $(HAVE_ZLIB),writers-gzip)

$(BUILD)/bench/libscope.so: bench/library.c bench/measure.h stagetimer.h
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -shared $< -o $@ $(LDFLAGS)

$(BUILD)/bench/scopes: $(BUILD)/bench/libscope.so
$(BUILD)/bench/scopes: LIBS = -L$(BUILD)/bench -lscope -Wl,-rpath,$(BUILT)/bench
$(addprefix $(BUILD)/bench/,$(BENCHES)): bench/measure.h bench/workloads.h

$(BUILD)/bench/writers-gzip: bench/writers.c stagetimer.h
	@mkdir -p $(@D)
	$(COMPILE) $(ZLIB_FLAGS) $< -o $@ $(LDFLAGS) $(ZLIB_LIBS)

# TRACY is the prefix under which its client is installed.
.PHONY: bench-tracy
bench-peers: bench-tracy
bench-tracy: stagetimer.h
	@mkdir -p $(BUILD)/bench && cd $(BUILD)/bench && "$(ROOT)/bench/tracy/run.sh" "$(abspath $(TRACY))"

bench: $(addprefix $(BUILD)/bench/,$(BENCHES))
	@cd $(BUILD)/bench && for program in $(BENCHES); do ./$$program || exit 1; done && "$(ROOT)/bench/size.sh"

.PHONY: budget
budget: stagetimer.h
	@mkdir -p $(BUILD)/budget && cd $(BUILD)/budget && "$(ROOT)/bench/budget/check.sh" "$(ROOT)/bench/budget/budgets.txt"

include bench/measures/rules.mk bench/stalls/rules.mk
