/* Random trees of scopes on the fake clock, against a model that is too simple to be wrong. */
#include "support.h"

enum { NAMES = 6, FIRST_OP = 4 };

static uint32_t seed;
static stagetimer_stage model[NAMES];
static int open_calls[NAMES];
static int first_seen[NAMES];
static int seen_count;
static char expected_trace[1 << 16];
static uint64_t origin;

static uint32_t random_below(uint32_t bound) {
    seed = seed * 1664525 + 1013904223;
    return (seed >> 12) % bound;
}

static uint64_t run_children(stagetimer *timer, int depth);

static uint64_t run_scope(stagetimer *timer, int name, int depth) {
    if (name == FIRST_OP) {
        STAGETIMER_OP("4");
        return run_children(timer, depth);
    }
    if (name > FIRST_OP) {
        STAGETIMER_OPF("5", "[%d]", depth);
        return run_children(timer, depth);
    }
    STAGETIMER_SCOPEF("%d", name);
    STAGETIMER_USE(stagetimer_current());
    return run_children(timer, depth);
}

/* Returns the time spent in the children. */
static uint64_t run_children(stagetimer *timer, int depth) {
    uint64_t children_ns = 0;
    for (uint32_t count = depth < 6 ? random_below(4) : 0; count; count--) {
        const int name = (int)random_below(NAMES);
        stagetimer_stage *stage = &model[name];
        advance(MS(random_below(2)));
        if (!stage->calls && !open_calls[name]) {
            first_seen[seen_count++] = name;
        }
        const uint64_t start = fake_now(NULL);
        const size_t line = strlen(expected_trace);
        open_calls[name]++;
        const uint64_t inner_ns = run_scope(timer, name, depth + 1);
        const uint64_t ns = fake_now(NULL) - start;
        stage->total_ns += --open_calls[name] ? 0 : ns;
        stage->self_ns += ns - inner_ns;
        stage->min_ns = !stage->calls++ || ns < stage->min_ns ? ns : stage->min_ns;
        stage->max_ns = ns > stage->max_ns ? ns : stage->max_ns;
        children_ns += ns;

        char text[64];
        const size_t length = (size_t)snprintf(text, sizeof text, "%d %d+%d\n", name,
                                               (int)((start - origin) / MS(1)), (int)(ns / MS(1)));
        memmove(expected_trace + line + length, expected_trace + line, strlen(expected_trace + line) + 1);
        memcpy(expected_trace + line, text, length);
        if (!random_below(8)) {
            stagetimer_stages(timer, NULL, 0); /* reading must change nothing */
        }
    }
    advance(MS(random_below(3)));
    return children_ns;
}

static void check_tree(stagetimer *timer) {
    stagetimer_stage stages[NAMES + 1];
    uint64_t covered_ns = 0;
    memset(model, 0, sizeof model);
    seen_count = 0;
    expected_trace[0] = '\0';
    origin = fake_now(NULL);
    start_profile(timer, (stagetimer_profile_desc){0});
    {
        STAGETIMER_FORWARD(timer);
        covered_ns = run_children(timer, 0);
    }
    stagetimer_profile_stop(timer);
    EXPECT_EQ(stagetimer_stages(timer, stages, NAMES + 1), seen_count + 1);
    EXPECT_EQ(stages[0].self_ns, fake_now(NULL) - origin - covered_ns);
    for (int i = 0; i < seen_count; i++) {
        const stagetimer_stage *got = &stages[i + 1];
        const stagetimer_stage *expected = &model[first_seen[i]];
        EXPECT_EQ(got->name[0] - '0', first_seen[i]);
        EXPECT_EQ(got->calls, expected->calls);
        EXPECT_EQ(got->total_ns, expected->total_ns);
        EXPECT_EQ(got->self_ns, expected->self_ns);
        EXPECT_EQ(got->min_ns, expected->min_ns);
        EXPECT_EQ(got->max_ns, expected->max_ns);
    }
    EXPECT_STR(strchr(outline(TRACE, ""), '\n') + 1, expected_trace);
    remove(TRACE);
}

TEST(random_trees_give_the_models_totals_and_trace) {
    stagetimer *timer = fake_clock_timer();
    for (uint32_t tree = 1; tree <= 300; tree++) {
        seed = tree * 2654435761U;
        check_tree(timer);
    }
    EXPECT_EQ(warnings(), 0);
}
