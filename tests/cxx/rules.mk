# The order of a comma's operands, and how exceptions are counted, differ between compilers and standards.
CXX_TESTS = $(foreach cxx,g++ clang++,$(foreach year,11 17 20,$(BUILD)/tests/cxx/$(cxx)/$(year)))

# C++17 is a bare include, and the others are extern files.
$(CXX_TESTS): tests/cxx/cxx.cc stagetimer.h $(FIXTURES) $(IMPLEMENTATION)
	@mkdir -p $(@D)
	$(notdir $(@D)) -std=c++$(@F) -pthread -I. $(CHECKED) $(if $(filter-out 17,$(@F)),$(EXTERN)) $(WARNINGS) \
	    $(CXXFLAGS) $(filter %.cc %.o,$^) -o $@ $(LDFLAGS)

tests/cxx/module_test.sh: | $(BUILD)/tests/support/implementation.o
INTEROP_TESTS += $(CXX_TESTS) tests/cxx/module_test.sh

# Optimized, as a bare include: a compiler may keep a thread's addresses across a suspension only then.
COROUTINE_TESTS = $(foreach cxx,g++ clang++,$(BUILD)/tests/cxx/$(cxx)/coroutines)
$(COROUTINE_TESTS): tests/cxx/coroutines.cc stagetimer.h $(FIXTURES) $(IMPLEMENTATION)
	@mkdir -p $(@D)
	$(notdir $(@D)) -std=c++20 -pthread -I. $(CHECKED) $(WARNINGS) $(CXXFLAGS) $(filter %.cc %.o,$^) -o $@ $(LDFLAGS)
INTEROP_TESTS += $(COROUTINE_TESTS)
