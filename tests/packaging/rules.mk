# The header as a user receives it: its names, its layout, its dialects, its off switch and its installation.
PACKAGING_TESTS = $(patsubst %,tests/packaging/%_test.sh,public_names layout)
PACKAGING_INTEROP_TESTS = $(patsubst %,tests/packaging/%_test.sh,dialects warnings errors disabled standard symbols install)
$(PACKAGING_TESTS) $(PACKAGING_INTEROP_TESTS): | stagetimer.h

tests/packaging/standard_test.sh: | $(BUILD)/tests/support/implementation.o

TESTS += $(PACKAGING_TESTS)
INTEROP_TESTS += $(PACKAGING_INTEROP_TESTS)

# Records the structs as they are. It wants a new layout version for that, unless SAME_VERSION=1.
.PHONY: layout
layout:
	@tests/packaging/layout.sh record $(if $(SAME_VERSION),anyway)
