# The measures against their system calls, which are Linux's.
ifeq ($(shell uname),Linux)
$(BUILD)/bench/measures/measures: bench/measure.h

.PHONY: bench-measures
bench: bench-measures
bench-measures: $(BUILD)/bench/measures/measures
	@$<
endif
