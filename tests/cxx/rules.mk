# The order of a comma's operands, and how exceptions are counted, differ between compilers and standards.
CXX_TESTS = $(foreach cxx,g++ clang++,$(foreach year,11 17,$(BUILD)/tests/cxx/$(cxx)/$(year)))

$(CXX_TESTS): tests/cxx/cxx.cc stagetimer.h $(FIXTURES)
	@mkdir -p $(@D)
	$(notdir $(@D)) -std=c++$(@F) -pthread -I. $(WARNINGS) $(CXXFLAGS) $< $(FIXTURES) -o $@ $(LDFLAGS)

INTEROP_TESTS += $(CXX_TESTS)
