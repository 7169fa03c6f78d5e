$(BUILD)/tests/real_clock/support.o: tests/header/support.c tests/header/support.h stagetimer.h
	@mkdir -p $(@D)
	$(COMPILE) -O0 -c $< -o $@

$(BUILD)/tests/real_clock/real_clock: $(BUILD)/tests/real_clock/support.o $(FIXTURES)

TESTS += $(BUILD)/tests/real_clock/real_clock
