tests/released/readable.sh: | $(BUILD)/stagetimer
TESTS += tests/released/readable.sh
