.PHONY: run-python
run-python: python
	@$(WITH_STAGETIMER) examples/python/pipeline.py $(BUILD)
