# Line coverage of the header and the command under `make test`, by gcc.
.PHONY: coverage
coverage:
	@rm -rf $(BUILD)/coverage
	@$(MAKE) test BUILD=$(BUILD)/coverage CFLAGS="-O0 --coverage -fprofile-update=atomic"
	@find $(BUILD)/coverage -name '*.gcda' -exec gcov --stdout {} + 2>/dev/null | \
	    awk -f tests/coverage/merge.awk -v unreached=$(BUILD)/coverage/unreached.txt
