PYTHON ?= python3
WITH_STAGETIMER = STAGETIMER_LIBRARY="$(BUILT)/libstagetimer.so" PYTHONPATH=examples/python $(PYTHON) -B

.PHONY: run-python
run-python: shared
	@$(WITH_STAGETIMER) examples/python/pipeline.py $(BUILD)
