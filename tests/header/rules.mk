# The header's behaviour, on a fake clock. Unoptimized, to keep `make test` quick.
HEADER = $(BUILD)/tests/header
HEADER_OBJECTS = $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/header/*.c)) $(HEADER)/fixtures.o

$(HEADER_OBJECTS): FLAGS = -O0 -DSTAGETIMER_FAKE_CLOCK_
$(HEADER)/read_back.o: FLAGS += $(ZLIB_FLAGS)
$(HEADER_OBJECTS): $(wildcard tests/header/*.h)
$(HEADER)/fixtures.o: tests/support/fixtures.c stagetimer.h $(wildcard tests/support/*.h)
	@mkdir -p $(@D)
	$(COMPILE) $(FLAGS) -c $< -o $@

$(HEADER)/all: $(HEADER_OBJECTS) $(HARNESS)
	$(COMPILE) $^ -o $@ $(LDFLAGS) $(ZLIB_LIBS)

tests/header/other_clocks.sh: | $(HEADER)/all
TESTS += tests/header/generated.sh $(HEADER)/all tests/header/other_clocks.sh
