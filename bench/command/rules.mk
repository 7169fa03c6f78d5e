# The command beside PyTorch's Proton utilities. REFERENCE is the folder with proton_oracle.py.
.PHONY: bench-command
bench-peers: bench-command
bench-command: $(BUILD)/stagetimer
ifdef REFERENCE
	bench/command/peers.py $< "$(REFERENCE)"
else
	@echo "bench-command: skipped; set REFERENCE to the folder with proton_oracle.py"
endif

# How often the manual's recipe for CI is wrong, on the example as it is and with slower steps.
.PHONY: bench-gate
bench-gate: $(BUILD)/stagetimer $(BUILD)/bench/command/slower
	bench/command/gate.sh $^

$(BUILD)/bench/command/slower: examples/diffusion.c $(patsubst %.c,$(BUILD)/%.o,$(wildcard examples/model/*.c))
$(BUILD)/bench/command/slower: FLAGS = $(ZLIB_FLAGS)
$(BUILD)/bench/command/slower: LIBS = -Wl,--wrap=denoise_step $(ZLIB_LIBS) -lm
