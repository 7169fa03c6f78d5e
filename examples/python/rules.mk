.PHONY: run-python
run-python: python
	@HF_HUB_OFFLINE=1 $(WITH_STAGETIMER) examples/python/models.py $(BUILD)

.PHONY: run-server
run-server: python
	@STAGETIMER_PROFILE_DIR=$(BUILD)/logs $(WITH_STAGETIMER) examples/python/clients.py
