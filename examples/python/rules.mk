.PHONY: run-python
run-python: python
	@HF_HUB_OFFLINE=1 $(WITH_STAGETIMER) examples/python/models.py $(BUILD)
