.PHONY: run-python
run-python: python
	@$(WITH_STAGETIMER) examples/python/pipeline.py $(BUILD)

.PHONY: run-server
run-server: python
	@STAGETIMER_PROFILE_DIR=$(BUILD)/logs $(WITH_STAGETIMER) examples/python/clients.py
