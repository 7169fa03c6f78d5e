$(BUILD)/tests/readers/producer: FLAGS = $(ZLIB_FLAGS)
$(BUILD)/tests/readers/producer: LIBS = $(ZLIB_LIBS)

test-interop: $(BUILD)/tests/readers/producer $(BUILD)/examples/diffusion $(BUILD)/examples/batching $(BUILD)/stagetimer
INTEROP_TESTS += tests/readers/test_readers.py
