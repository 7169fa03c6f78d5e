# The header on Windows: cross-compiled by mingw-w64's gcc and by clang, and run under Wine.
MINGW = x86_64-w64-mingw32
export WINDOWS_GCC = $(MINGW)-gcc-win32
export WINDOWS_CLANG = clang -Qunused-arguments --target=$(MINGW) -fuse-ld=lld -L/usr/lib/gcc/$(MINGW)/12-win32
WINDOWS = $(BUILD)/tests/windows

# windows_make NAME, COMPILER: make, in that compiler's own build folder. The tests' threads are mingw-w64's pthreads.
windows_make = $(MAKE) -s BUILD=$(BUILD)/windows/$(1) CC='$(2)' ZLIB=0 \
    CPPFLAGS='$$(if $$(findstring /tests/,$$@),-include tests/windows/posix.h)' LDFLAGS=-static FOR_WINDOWS=1

.PHONY: test-windows bench-windows
test-windows: stagetimer.h $(BUILD)/stagetimer
	@$(call windows_make,gcc,$(WINDOWS_GCC)) $(BUILD)/windows/gcc/tests/windows/built
	@$(call windows_make,clang,$(WINDOWS_CLANG)) $(BUILD)/windows/clang/tests/windows/built
	@tests/windows/with-wine tests/support/run tests/windows/suites_test.sh tests/windows/programs_test.sh

bench-windows: stagetimer.h
	@mkdir -p $(BUILD)/windows
	$(WINDOWS_GCC) -O2 -I. bench/windows.c -o $(BUILD)/windows/bench-gcc.exe -static -pthread
	$(WINDOWS_CLANG) -O2 -I. bench/windows.c -o $(BUILD)/windows/bench-clang.exe -static -pthread
	@tests/windows/with-wine sh -c 'for each in gcc clang; do echo; echo $$each; wine64 $(BUILD)/windows/bench-$$each.exe; done'

ifdef FOR_WINDOWS
WINDOWS_TESTS = $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/windows/*_test.c))
WINDOWS_HARNESS = $(HARNESS) $(WINDOWS)/posix.o

$(WINDOWS_TESTS): FLAGS = -O0 -DSTAGETIMER_EXTERN
$(WINDOWS)/header.exe: $(HEADER_OBJECTS) $(WINDOWS_HARNESS)
$(WINDOWS)/model.exe: $(MODEL_TEST_OBJECTS) $(addprefix $(HEADER)/,fixtures.o support.o implementation.o) $(WINDOWS_HARNESS)
$(WINDOWS)/windows.exe: $(WINDOWS_TESTS) $(FIXTURES) $(IMPLEMENTATION) $(WINDOWS_HARNESS)
$(WINDOWS)/%.exe:
	$(COMPILE) $^ -o $@ $(LDFLAGS)

$(WINDOWS)/plugin.dll: tests/windows/plugin.c stagetimer.h
	$(COMPILE) -O1 -shared $< -o $@ $(LDFLAGS)

$(WINDOWS)/built: $(addprefix $(WINDOWS)/,header.exe model.exe windows.exe plugin.dll)
	@touch $@
endif
