# The Python package's memory, and its stages beside PyTorch's annotations, OpenTelemetry's spans and vllm-omni's
# wrapper. REFERENCE is the folder with that wrapper's source.
.PHONY: bench-python
bench-peers: bench-python
bench-python: python
	@$(WITH_STAGETIMER) bench/python/memory.py
	@$(WITH_STAGETIMER) bench/python/alternatives.py
ifdef REFERENCE
	@$(WITH_STAGETIMER) bench/python/peer.py "$(REFERENCE)"
	@HF_HUB_OFFLINE=1 PYTHONPATH="$(abspath $(PACKAGE)):examples/python" $(PYTHON) -B bench/python/pytorch.py "$(REFERENCE)"
else
	@echo "bench-python: skipped the speeds; set REFERENCE to the folder with vllm-omni's profiler"
endif
