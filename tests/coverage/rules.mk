# Line coverage of the header and the command under `make test`, by gcc.
.PHONY: coverage
coverage:
	@rm -rf $(BUILD)/coverage
	@mkdir -p $(BUILD)/coverage && $(COMPILE) -fPIC -c tests/coverage/dump.c -o $(BUILD)/coverage/dump.o
	@$(MAKE) test BUILD=$(BUILD)/coverage CFLAGS="-O0 --coverage -fprofile-update=atomic" \
	    LDFLAGS="--coverage -Wl,--wrap=_exit $(BUILT)/coverage/dump.o"
	@find $(BUILD)/coverage -name '*.gcda' -exec gcov --stdout {} + 2>/dev/null | \
	    awk -f tests/coverage/merge.awk -v unreached=$(BUILD)/coverage/unreached.txt
