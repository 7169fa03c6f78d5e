# The header as a user receives it: its names, its dialects, its off switch and its installation.
PACKAGING_INTEROP_TESTS = $(patsubst %,tests/packaging/%_test.sh,dialects errors disabled symbols install)
tests/packaging/public_names_test.sh $(PACKAGING_INTEROP_TESTS): | stagetimer.h

TESTS += tests/packaging/public_names_test.sh
INTEROP_TESTS += $(PACKAGING_INTEROP_TESTS)
