# The Python package, built in $(PACKAGE) for tests, examples and benchmarks. Users build it with pip.
PYTHON ?= $(firstword $(wildcard $(TOOLS)/python/bin/python) python3)
PACKAGE = $(BUILD)/python
WITH_STAGETIMER = PYTHONPATH="$(abspath $(PACKAGE))" $(PYTHON) -B
EXTENSION_SOURCES = $(filter-out %/library.c,$(wildcard src/python/extension/*.c))
EXTENSION_FLAGS = -fPIC -fvisibility=hidden -fno-plt $(ZLIB_FLAGS)
sysconfig = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.$(1))')

$(PACKAGE)/library.o: src/python/extension/library.c stagetimer.h
	@mkdir -p $(@D)
	$(COMPILE) $(EXTENSION_FLAGS) -c $< -o $@

# The extension's name depends on $(PYTHON), which only the targets that need it may ask.
.PHONY: python
python: $(PACKAGE)/library.o $(BUILD)/stagetimer
	@mkdir -p $(PACKAGE)/stagetimer
	@find $(PACKAGE)/stagetimer -type l -delete
	@ln -s $(abspath $(wildcard src/python/stagetimer/*.py* src/python/stagetimer/py.typed) $(BUILD)/stagetimer) \
	    $(PACKAGE)/stagetimer
	@$(MAKE) -s '$(PACKAGE)/stagetimer/_core$(call sysconfig,get_config_var("EXT_SUFFIX"))'

$(PACKAGE)/stagetimer/_core.%.so: $(EXTENSION_SOURCES) src/python/extension/extension.h $(PACKAGE)/library.o
	$(COMPILE) -std=c11 -flto $(EXTENSION_FLAGS) -isystem '$(call sysconfig,get_path("include"))' -shared \
	    $(filter %.c %.o,$^) -o $@ $(LDFLAGS) $(if $(FOR_MACOS),-undefined dynamic_lookup) $(ZLIB_LIBS)

# As with the header, only `make` itself brings the reference up to date, and only where there is a Python to do so.
ifneq ($(filter all docs/reference-python.md,$(or $(MAKECMDGOALS),all)),)
all: $(if $(shell $(PYTHON) -c 'import sys; print("yes" * (sys.version_info >= (3, 10)))' 2>/dev/null),docs/reference-python.md)
docs/reference-python.md: always
	@mkdir -p $(BUILD) && $(PYTHON) -B -X utf8 src/python/reference.py > $(BUILD)/reference-python.md
	@cmp -s $(BUILD)/reference-python.md $@ || { cp $(BUILD)/reference-python.md $@ && echo "made $@"; }
endif
