EXAMPLES = $(BUILD)/examples/diffusion $(BUILD)/examples/batching
MODEL = $(patsubst %.c,$(BUILD)/%.o,$(wildcard examples/model/*.c))

$(MODEL): $(BUILD)/%.o: %.c stagetimer.h $(wildcard examples/model/*.h)
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(EXAMPLES): $(MODEL)
$(EXAMPLES): FLAGS = $(ZLIB_FLAGS)
$(EXAMPLES): LIBS = $(ZLIB_LIBS) -lm

.PHONY: run run-batching
# The page is of the newest trace, if this run left one in $(BUILD): variables can ask for a profile elsewhere.
run: $(BUILD)/examples/diffusion $(BUILD)/stagetimer
	@$< $(BUILD)
	@if [ -z "$$STAGETIMER_PROFILE" ] && trace=$$(ls -t $(BUILD)/diffusion*.trace.json* 2>/dev/null); then \
	    $(BUILD)/stagetimer report "$$(echo "$$trace" | head -n 1)" --html $(BUILD)/report.html >/dev/null && \
	    printf 'To see its report, open this file in a browser:\n%s\n' $(abspath $(BUILD))/report.html; \
	fi

run-batching: $(BUILD)/examples/batching
	@$< $(BUILD)
