# `make run` and `make test` need only a C compiler. `make help` lists the other targets.
BUILD ?= build
CFLAGS ?= -O2 -g
CXXFLAGS ?= $(CFLAGS)
WARNINGS = -Wall -Wextra -Wpedantic -Wshadow -Wconversion $(WERROR)
# The header checks its invariants and shows its own warnings in everything but benchmarks and examples.
CHECKED = -DSTAGETIMER_CHECKED_
COMPILE = $(CC) -std=c99 -pthread -I. $(if $(filter $(BUILD)/tests/%,$@),$(CHECKED)) $(WARNINGS) $(CPPFLAGS) $(CFLAGS)
MODULES = $(filter-out src/cli/% src/python/%,$(wildcard src/*.h src/*/*.h src/*/*/*.h))
HARNESS = $(BUILD)/tests/support/test.o
FIXTURES = $(BUILD)/tests/support/fixtures.o $(HARNESS)
# Test files are built with $(EXTERN) where they can be, and linked with one $(IMPLEMENTATION).
# A few stay bare includes. LINKAGE=bare makes them all bare, and LINKAGE=extern as few as can be.
EXTERN = $(if $(filter bare,$(LINKAGE)),,-DSTAGETIMER_EXTERN)
IMPLEMENTATION = $(if $(EXTERN),$(BUILD)/tests/support/implementation.o)

# The flags for zlib, if this compiler can link it. ZLIB=0 does without.
HAVE_ZLIB :=
ifneq ($(ZLIB),0)
HAVE_ZLIB := $(shell mkdir -p $(BUILD) && echo 'int main(void) { return !zlibVersion(); }' | \
    $(CC) -include zlib.h -x c - -o $(BUILD)/probe $(LDFLAGS) -lz 2>/dev/null && echo yes)
endif
ZLIB_FLAGS = $(if $(HAVE_ZLIB),-DSTAGETIMER_ZLIB)
ZLIB_LIBS = $(if $(HAVE_ZLIB),-lz)

# Test scripts find the checkout, the build folder and the tools through these.
export ROOT = $(CURDIR)
export BUILT = $(abspath $(BUILD))
export CC CXX CFLAGS LDFLAGS RUNNER HAVE_ZLIB

# `make test` compiles and runs JOBS things at a time.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN 2>/dev/null || echo 2)
ifeq ($(MAKECMDGOALS) $(MAKELEVEL),test 0)
MAKEFLAGS += -j$(JOBS)
endif

.PHONY: all always help test test-interop bench bench-peers clean
.DELETE_ON_ERROR:
all: stagetimer.h docs/reference.md

# Only `make` itself joins the header. Other targets use it as it is, so `make test` can tell that it is stale.
ifneq ($(filter all stagetimer.h,$(or $(MAKECMDGOALS),all)),)
stagetimer.h: always
	@mkdir -p $(BUILD) && awk -f src/join.awk src/stagetimer.in.h > $(BUILD)/joined.h
	@cmp -s $(BUILD)/joined.h $@ || { cp $(BUILD)/joined.h $@ && echo "joined $@ from src/"; }
endif

# The same goes for the reference, which is made from the comments in src/api.h.
ifneq ($(filter all docs/reference.md,$(or $(MAKECMDGOALS),all)),)
docs/reference.md: always
	@mkdir -p $(BUILD) && awk -f src/reference.awk src/api.h src/api.h > $(BUILD)/reference.md
	@cmp -s $(BUILD)/reference.md $@ || { cp $(BUILD)/reference.md $@ && echo "made $@ from src/api.h"; }
endif

# A program from one C file that includes the generated header.
$(BUILD)/%: %.c stagetimer.h
	@mkdir -p $(@D)
	$(COMPILE) $(FLAGS) $(filter %.c %.o,$^) -o $@ $(LDFLAGS) $(LIBS)

# Each folder's rules.mk adds its programs and scripts to TESTS and INTEROP_TESTS, and its own targets.
include $(wildcard src/*/rules.mk tests/*/rules.mk examples/rules.mk bench/rules.mk)
include examples/python/rules.mk bench/python/rules.mk

$(HARNESS): tests/support/test.c tests/support/test.h
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/tests/support/implementation.o $(BUILD)/tests/support/fixtures.o: FLAGS = -O0
$(BUILD)/tests/%.o: tests/%.c stagetimer.h $(wildcard tests/support/*.h)
	@mkdir -p $(@D)
	$(COMPILE) $(FLAGS) -c $< -o $@

# WITHOUT="cli/ docs/" leaves out the test programs whose paths contain one of those words.
CHOSEN_TESTS = $(foreach test,$(TESTS),$(if $(strip $(foreach word,$(WITHOUT),$(findstring $(word),$(test)))),,$(test)))
test: $(CHOSEN_TESTS)
	@JOBS=$(JOBS) tests/support/run $(CHOSEN_TESTS)

test-interop: $(INTEROP_TESTS)
	@JOBS=1 tests/support/run $(INTEROP_TESTS)

define HELP
make [all]                                  makes stagetimer.h and the references from src/, and builds the command
make install, uninstall                     the header, the libraries and the command; PREFIX, DESTDIR
make shared, dist                           libstagetimer.so; a tarball of the checkout
make python                                 the Python package in build/python, for PYTHON=; users run pip
make clean, help

Examples
make run                                    a small diffusion model, with its tables, trace and report
make run-batching, run-python               a server that batches; a diffusion pipeline and a language model
make run-server                             a Python server; needs fastapi, uvicorn, httpx and prometheus_client
make run-cuda, run-opencl, run-ggml         these need a GPU; an OpenCL device; ggml under GGML=PREFIX

Tests
make test                                   needs only a C compiler; WITHOUT="cli/ docs/", JOBS=1, LINKAGE=bare
make test-interop SHARED=DIR                real readers, runtimes and compilers, which .ci/install installs
make test-python TOOLS=DIR                  the Python package, in the environments that .ci/install makes
make test-pytorch TOOLS=DIR ONLY="WORD"     the package with PyTorch, diffusers and transformers
make test-pytorch-gpu PYTHON=FILE           its accelerator tests on a GPU; a part of `make test-gpu`
make test-gpu                               CUDA, on a GPU
make test-windows                           cross-compiles with gcc and clang, and runs under Wine
make soak MINUTES=20                        the model test, with one seed after another
make coverage, fuzz                         `make test` under gcov; the command's readers under libFuzzer
make layout                                 records the shared structs, after a change to one
make cuda-home                              prints the CUDA toolkit that the tests use

Benchmarks
make budget                                 fails if lines, bytes or instructions are over budget; needs valgrind
make bench                                  the header's speed, memory and size against their targets
make bench-devices, bench-measures          two parts of `make bench`
make bench-stalls                           a third: each job at ten times its size
make bench-windows                          a scope under Wine
make bench-gate                             how often `stagetimer compare` is wrong
make bench-peers TRACY=PREFIX REFERENCE=DIR beside other tools, which is these three:
make bench-tracy, bench-python              beside Tracy; beside vllm-omni's profiler
make bench-command                          beside PyTorch's Proton utilities
endef

help:
	@: $(info $(HELP))

clean:
	rm -rf $(BUILD)
