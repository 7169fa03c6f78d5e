# Every feature at once, against a simple model. `make soak MINUTES=20` tries new seeds for that long.
MODEL_TEST = $(BUILD)/tests/model
MODEL_TEST_OBJECTS = $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/model/*.c))
MINUTES ?= 1

$(MODEL_TEST_OBJECTS): FLAGS = -O0 -DSTAGETIMER_FAKE_CLOCK_ $(EXTERN)
$(MODEL_TEST_OBJECTS): $(wildcard tests/model/*.h tests/header/*.h)
$(MODEL_TEST)/all: $(MODEL_TEST_OBJECTS) $(addprefix $(HEADER)/,fixtures.o support.o $(if $(EXTERN),implementation.o)) $(HARNESS)
	$(COMPILE) $^ -o $@ $(LDFLAGS)

.PHONY: soak
soak: $(MODEL_TEST)/all
	@tests/model/soak.sh $(MINUTES)

TESTS += $(MODEL_TEST)/all
