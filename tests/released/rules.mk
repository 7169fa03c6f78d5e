TESTS += tests/released/readable.sh
