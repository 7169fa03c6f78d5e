/* What C++ adds: exceptions, references and temporaries. */
#include "tests/support/fixtures.h"
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>
#ifdef __cpp_impl_coroutine
#include <coroutine>
#endif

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

struct shape {
    virtual int sides() const = 0;
    virtual ~shape() = default;
};

struct square : shape {
    int sides() const override {
        return 4;
    }
};

struct with_a_comma {
    int value;
};

template <typename Left> int operator,(Left &&, const with_a_comma &) {
    return -1;
}

TEST(call_yields_arrays_functions_abstract_objects_and_types_with_their_own_comma) {
    stagetimer *timer = fake_clock_timer();
    int numbers[3] = {1, 2, 3};
    volatile int changing = 5;
    square tile;
    STAGETIMER_FORWARD(timer);
    auto &array = STAGETIMER_CALL("a", numbers);
    EXPECT_EQ(sizeof array, sizeof numbers);
    EXPECT_EQ(STAGETIMER_CALL("a", slowly)(0).size(), 40);
    EXPECT_EQ(STAGETIMER_CALL("a", static_cast<shape &&>(tile)).sides(), 4);
    EXPECT_EQ(STAGETIMER_CALL("a", changing), 5);
    EXPECT_EQ(STAGETIMER_CALL("a", with_a_comma{7}).value, 7);
    EXPECT_EQ(stage_of(timer, "a").calls, 5);
}

#if __cplusplus >= 201703L
struct connection {
    std::mutex lock;
    int id;
};

static connection connect_after(uint64_t ns) {
    advance(ns);
    return connection{{}, 9};
}

TEST(call_yields_a_value_that_cannot_be_moved) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    const connection made = STAGETIMER_CALL("connect", connect_after(MS(2)));
    advance(MS(1));
    EXPECT_EQ(made.id, 9);
    EXPECT_EQ(stage_of(timer, "connect").total_ns, MS(2));
}
#endif

#ifdef __cpp_impl_coroutine
struct job {
    struct promise_type {
        job get_return_object() {
            return {std::coroutine_handle<promise_type>::from_promise(*this)};
        }
        std::suspend_never initial_suspend() {
            return {};
        }
        std::suspend_never final_suspend() noexcept {
            return {};
        }
        void return_void() {
        }
        void unhandled_exception() {
        }
    };
    std::coroutine_handle<promise_type> handle;
};

static job serve_with_a_wait(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("waiting");
    co_await std::suspend_always{};
}

TEST(a_coroutine_that_ends_on_another_thread_leaves_its_first_thread_unharmed) {
    stagetimer *timer = fake_clock_timer();
    const job waiting = serve_with_a_wait(timer);
    on_thread([](void *address) { std::coroutine_handle<>::from_address(address).resume(); },
              waiting.handle.address());
    for (int i = 0; i < 5; i++) {
        STAGETIMER_FORWARD(timer);
        stage("decode", MS(10));
    }
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 5);
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(10));
    EXPECT_EQ(occurrences(logged(), "ended on another thread"), 1);
}
#endif
