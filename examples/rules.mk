EXAMPLES = $(BUILD)/examples/diffusion $(BUILD)/examples/batching
MODEL = $(patsubst %.c,$(BUILD)/%.o,$(wildcard examples/model/*.c))

$(MODEL): $(BUILD)/%.o: %.c stagetimer.h $(wildcard examples/model/*.h)
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(EXAMPLES): $(MODEL)
$(EXAMPLES): FLAGS = $(ZLIB_FLAGS)
$(EXAMPLES): LIBS = $(ZLIB_LIBS) -lm

.PHONY: run run-batching
run: $(BUILD)/examples/diffusion
	@$< $(BUILD)

run-batching: $(BUILD)/examples/batching
	@$< $(BUILD)
