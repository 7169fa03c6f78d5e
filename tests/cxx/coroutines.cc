/* C++20 coroutines that each have a task, and that resume on other threads. */
#include "tests/support/fixtures.h"
#include <coroutine>
#include <deque>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <vector>

namespace {

struct job {
    struct promise_type {
        job get_return_object() {
            return {std::coroutine_handle<promise_type>::from_promise(*this), stagetimer_task_create()};
        }
        static std::suspend_always initial_suspend() {
            return {};
        }
        static std::suspend_always final_suspend() noexcept {
            return {};
        }
        static void return_void() {
        }
        static void unhandled_exception() {
        }
    };

    std::coroutine_handle<promise_type> handle;
    stagetimer_task *task;
};

void resume(const job &next) {
    stagetimer_task *before = stagetimer_task_switch(next.task);
    next.handle.resume();
    stagetimer_task_switch(before);
}

void resume_on_new_thread(const job &next) {
    std::thread(resume, next).join();
}

/* The coroutine's open blocks end as it is destroyed, so that needs its task too. */
void destroy(const job &done) {
    stagetimer_task_switch(done.task);
    done.handle.destroy();
    stagetimer_task_destroy(done.task);
}

job generate(stagetimer *timer, int steps, bool throws) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("decode");
    for (int i = 0; i < steps; i++) {
        STAGETIMER_STEP(i);
        co_await std::suspend_always{};
        STAGETIMER_CALL("sample", advance(MS(1)));
        stagetimer_count("tokens", 1);
    }
    if (throws) {
        throw std::runtime_error("no");
    }
}

} // namespace

TEST(a_coroutines_blocks_stay_open_while_it_moves_between_threads) {
    stagetimer *timer = fake_clock_timer();
    const job stream = generate(timer, 3, false);
    resume(stream);
    while (!stream.handle.done()) {
        advance(MS(10));
        resume_on_new_thread(stream);
    }
    destroy(stream);
    EXPECT_EQ(stage_of(timer, "decode").total_ns, MS(33));
    EXPECT_EQ(stage_of(timer, "step").self_ns, MS(30));
    EXPECT_EQ(stagetimer_value(timer, "decode", "tokens"), 3);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
    EXPECT_STR(logged(), "");
}

TEST(an_exception_on_another_thread_fails_a_coroutines_request) {
    stagetimer *timer = fake_clock_timer();
    const job stream = generate(timer, 1, true);
    resume(stream);
    resume_on_new_thread(stream);
    destroy(stream);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_FAILED), 1);
}

TEST(a_coroutine_whose_task_is_destroyed_first_is_cancelled_and_its_blocks_then_end_nothing) {
    stagetimer *timer = fake_clock_timer();
    const job stream = generate(timer, 3, false);
    resume_on_new_thread(stream);
    advance(MS(4));
    stagetimer_task_destroy(stream.task);
    stream.handle.destroy();
    EXPECT_EQ(stage_of(timer, "decode").total_ns, MS(4));
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), 1);
    EXPECT_STR(logged(), "");
}

TEST(coroutines_in_a_pool_of_threads_lose_nothing_while_they_are_scraped_and_recorded) {
    stagetimer *timer = stagetimer_create(nullptr);
    stagetimer_profile_desc recorder{};
    std::mutex mutex;
    std::deque<job> ready;
    std::vector<std::thread> pool;
    recorder.stall_ns = MS(1000000);
    stagetimer_set_log(timer, capture_log, nullptr);
    stagetimer_profile_start(timer, &recorder);
    for (int i = 0; i < 100; i++) {
        ready.push_back(generate(timer, 50, false));
    }
    const auto work = [&] {
        for (std::unique_lock<std::mutex> lock(mutex); !ready.empty();) {
            const job next = ready.front();
            ready.pop_front();
            lock.unlock();
            resume(next);
            if (next.handle.done()) {
                destroy(next);
                stagetimer_format_prometheus(timer, nullptr, 0);
                lock.lock();
            } else {
                lock.lock();
                ready.push_back(next);
            }
        }
    };
    for (int i = 0; i < 4; i++) {
        pool.emplace_back(work); // NOLINT(performance-inefficient-vector-operation)
    }
    for (std::thread &each : pool) {
        each.join();
    }
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 100);
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "sample").calls, 5000);
    EXPECT_EQ(stagetimer_value(stagetimer_totals(timer), "decode", "tokens"), 5000);
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer),
               "stagetimer_step_interval_seconds_count{pipeline=\"Pipeline\"} 4900\n");
    EXPECT_EQ(warnings(), 0);
}
