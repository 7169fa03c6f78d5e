/* What C++ adds: exceptions, references and temporaries. */
#include "tests/support/fixtures.h"
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

static int fail_after(uint64_t ns) {
    advance(ns);
    throw std::runtime_error("no");
}

static void serve(stagetimer *timer, bool throws) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("outer");
    STAGETIMER_CALL("inner", throws ? fail_after(MS(3)) : 0);
}

TEST(an_exception_closes_the_scopes_and_fails_the_request) {
    stagetimer *timer = fake_clock_timer();
    try {
        serve(timer, true);
    } catch (const std::runtime_error &) {
        advance(MS(100));
    }
    EXPECT_EQ(stage_of(timer, "inner").total_ns, MS(3));
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(3));
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_FAILED), 1);
}

struct serves_when_destroyed {
    stagetimer *timer;
    ~serves_when_destroyed() noexcept(false) {
        serve(timer, false);
    }
};

TEST(a_request_inside_a_destructor_or_that_catches_does_not_fail) {
    stagetimer *timer = fake_clock_timer();
    try {
        const serves_when_destroyed guard{timer};
        fail_after(1);
    } catch (const std::runtime_error &) {
        STAGETIMER_FORWARD(timer);
        try {
            serve(timer, true);
        } catch (const std::runtime_error &) {
            advance(1);
        }
    }
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 2);
}

static int &element(std::vector<int> &values) {
    advance(MS(1));
    return values[0];
}

TEST(call_keeps_a_reference_a_reference) {
    stagetimer *timer = fake_clock_timer();
    std::vector<int> values(1);
    const std::vector<int> &constant = values;
    STAGETIMER_FORWARD(timer);
    STAGETIMER_CALL("element", element(values)) = 7;
    auto &&same = STAGETIMER_CALL("constant", constant);
    static_assert(std::is_same<decltype(same), const std::vector<int> &>::value, "still const");
    EXPECT(values[0] == 7 && &same == &values);
    EXPECT_EQ(stage_of(timer, "element").total_ns, MS(1));
}

static std::string slowly(uint64_t ns) {
    advance(ns);
    return std::string(40, 'x');
}

static void nothing_for(uint64_t ns) {
    return STAGETIMER_CALL("void", advance(ns));
}

TEST(call_ends_with_its_own_expression_and_nothing_dangles) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    const std::string &both = STAGETIMER_CALL("a", slowly(MS(1))) + STAGETIMER_CALL("b", slowly(MS(2)));
    const std::string &kept = STAGETIMER_CALL("c", slowly(0));
    const std::unique_ptr<int> moved = STAGETIMER_CALL("d", std::unique_ptr<int>(new int(5)));
    nothing_for(MS(4));
    EXPECT_STR(STAGETIMER_CALL("e", slowly(0).c_str()), kept.c_str());
    EXPECT_STR(STAGETIMER_CALL("f", __func__), "call_ends_with_its_own_expression_and_nothing_dangles");
    EXPECT_EQ(STAGETIMER_CALL("g", std::pair<int, int>{1, 2}).second, 2);
    EXPECT(both.size() == 80 && *moved == 5);
    EXPECT_EQ(stage_of(timer, "a").total_ns, MS(1));
    EXPECT_EQ(stage_of(timer, "b").total_ns, MS(2));
    EXPECT_EQ(stage_of(timer, "void").total_ns, MS(4));
}
