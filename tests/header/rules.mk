# The header's behaviour, on a fake clock. Unoptimized, to keep `make test` quick.
# `build/tests/header/all WORD` runs the tests whose names contain the word. Test builds define
# STAGETIMER_CHECKED_, which checks invariants. With STAGETIMER_FAKE_CLOCK_ the counter runs at 3 ticks a
# nanosecond, so the fast path is under exact tests too.
HEADER = $(BUILD)/tests/header
HEADER_OBJECTS = $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/header/*.c)) $(HEADER)/fixtures.o \
    $(if $(EXTERN),$(HEADER)/implementation.o)
# These use private names. The rest are extern, but for a file that mixes the two kinds in one request.
HEADER_BARE = internals read_back $(if $(filter extern,$(LINKAGE)),,support)

$(HEADER_OBJECTS): FLAGS = -O0 -DSTAGETIMER_FAKE_CLOCK_ $(if $(filter $(HEADER_BARE),$(basename $(@F))),,$(EXTERN))
$(HEADER)/read_back.o: FLAGS += $(ZLIB_FLAGS)
$(HEADER_OBJECTS): $(wildcard tests/header/*.h)
$(HEADER)/fixtures.o $(HEADER)/implementation.o: $(HEADER)/%.o: tests/support/%.c stagetimer.h \
    $(wildcard tests/support/*.h)
	@mkdir -p $(@D)
	$(COMPILE) $(FLAGS) -c $< -o $@

$(HEADER)/all: $(HEADER_OBJECTS) $(HARNESS)
	$(COMPILE) $^ -o $@ $(LDFLAGS) $(ZLIB_LIBS)

tests/header/other_clocks.sh: | $(HEADER)/all
TESTS += tests/header/generated.sh $(HEADER)/all tests/header/other_clocks.sh
