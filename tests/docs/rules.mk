TESTS += tests/docs/manual.sh
INTEROP_TESTS += tests/docs/recipes.sh
