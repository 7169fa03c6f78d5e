tests/docs/examples.sh: | $(BUILD)/tests/support/implementation.o
TESTS += tests/docs/manual.sh tests/docs/examples.sh
INTEROP_TESTS += tests/docs/recipes.sh
