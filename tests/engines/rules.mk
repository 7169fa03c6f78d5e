# The header inside other people's engines: ggml, and other languages through the shared library.

# GGML is the prefix under which ggml is installed, if the compiler does not find it by itself.
GGML ?= $(if $(TOOLS),$(TOOLS)/ggml)
$(BUILD)/examples/ggml: FLAGS = $(if $(GGML),-isystem "$(GGML)/include")
$(BUILD)/examples/ggml: LIBS = $(if $(GGML),-L"$(GGML)/lib" -Xlinker -rpath -Xlinker "$(abspath $(GGML))/lib") \
    -lggml -lggml-base -lm

.PHONY: run-ggml
run-ggml: $(BUILD)/examples/ggml
	@$< $(BUILD)

tests/engines/ggml_test.py: | $(BUILD)/examples/ggml
tests/engines/shared_library_test.sh: | $(BUILD)/libstagetimer.so
INTEROP_TESTS += $(addprefix tests/engines/,ggml_test.py shared_library_test.sh errors_test.sh)
