HEADER_TESTS = $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/header/*.c))

# Unoptimized, to keep `make test` quick. The engine that runs is the fixtures', and real_clock.c has the fast path.
$(filter-out %/real_clock.o,$(HEADER_TESTS)): FLAGS = -O0
$(BUILD)/tests/header/read_back.o: FLAGS = -O0 $(ZLIB_FLAGS)
$(HEADER_TESTS): $(wildcard tests/header/*.h)

$(BUILD)/tests/header/all: $(HEADER_TESTS) $(FIXTURES)
	$(COMPILE) $^ -o $@ $(LDFLAGS) $(ZLIB_LIBS)

TESTS += tests/header/generated.sh $(BUILD)/tests/header/all
