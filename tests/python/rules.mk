# The Python package. $(PYTHON) needs the libraries that .ci/install lists; PYTHONS are other versions to install into.
PYTHONS ?= $(TOOLS)/python-oldest/bin/python $(TOOLS)/python-newest/bin/python
PYTHON_TESTS = $(wildcard tests/python/*_test.py)

.PHONY: test-python
test-python: python
	@PATH="$$(dirname "$$(command -v $(PYTHON))"):$$PATH" PYTHONPATH="$(abspath $(PACKAGE))" PYTHONS="$(PYTHONS)" \
	    PYTHONDONTWRITEBYTECODE=1 HF_HUB_OFFLINE=1 JOBS=1 tests/support/run $(PYTHON_TESTS)
