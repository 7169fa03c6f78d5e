# The command beside PyTorch's Proton utilities. REFERENCE is the folder with proton_oracle.py.
.PHONY: bench-command
bench-peers: bench-command
bench-command: $(BUILD)/stagetimer
ifdef REFERENCE
	bench/command/peers.py $< "$(REFERENCE)"
else
	@echo "bench-command: skipped; set REFERENCE to the folder with proton_oracle.py"
endif
