tests/released/readable.sh: | $(BUILD)/stagetimer
TESTS += tests/released/readable.sh

$(BUILD)/tests/released/manuals: FLAGS = -O0 $(EXTERN)
$(BUILD)/tests/released/manuals: $(FIXTURES) $(IMPLEMENTATION)
TESTS += $(BUILD)/tests/released/manuals
