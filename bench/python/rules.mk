# A Python stage beside vllm-omni's wrapper. REFERENCE is the folder with that wrapper's source.
.PHONY: bench-python
bench-peers: bench-python
bench-python: python
ifdef REFERENCE
	@$(WITH_STAGETIMER) bench/python/peer.py "$(REFERENCE)"
	@HF_HUB_OFFLINE=1 PYTHONPATH="$(abspath $(PACKAGE)):examples/python" $(PYTHON) -B bench/python/pytorch.py "$(REFERENCE)"
else
	@echo "bench-python: skipped; set REFERENCE to the folder with vllm-omni's profiler"
endif
