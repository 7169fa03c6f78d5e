/* Random programs that nest stages of one name for different requests, batches and the totals. In the
 * metrics, each moment belongs to whoever pays for the innermost call of that name, or under events for the
 * outermost. */
#include "page.h"

enum { NAMES = 2, MODELS = 3, MAX_DEPTH = 6, MAX_CHANGES = 1 << 14, PROGRAMS = 20 };

static const char *const names[NAMES] = {"prefill", "decode"};
static const char *const models[MODELS] = {"a", "b", "c"};

/* Whom a USE charges. With no members, that is the totals. */
typedef struct {
    stagetimer *members[2];
    int models[2];
    int count;
} payers;

/* From `at` on, each name's time is split like this. The last share is that of no request. */
typedef struct {
    uint64_t at;
    double shares[NAMES][MODELS + 1];
} change;

static struct {
    stagetimer *timer, *requests[MODELS];
    stagetimer_timing timing;
    const payers *payer_of[NAMES];
    change changes[MAX_CHANGES];
    int change_count;
    uint64_t idle_at;
    page scraped;
} run;

static void start_request(int model) {
    run.requests[model] = stagetimer_request(run.timer, NULL);
    stagetimer_set_label(run.requests[model], "model", models[model]);
}

static bool is_open(const payers *payer, int member) {
    return payer->members[member] == run.requests[payer->models[member]];
}

/* A batch's time goes to its open members, or to all of them if none is open. */
static void note_change(void) {
    EXPECT(run.change_count < MAX_CHANGES);
    change *next = &run.changes[run.change_count++];
    *next = (change){.at = work_done_at()};
    for (int name = 0; name < NAMES; name++) {
        const payers *payer = run.payer_of[name];
        int open = 0;
        for (int i = 0; payer && i < payer->count; i++) {
            open += is_open(payer, i);
        }
        for (int i = 0; payer && i < payer->count; i++) {
            next->shares[name][payer->models[i]] =
                open ? (double)is_open(payer, i) / open : 1.0 / payer->count;
        }
        next->shares[name][MODELS] = payer && !payer->count;
    }
}

static double expected_ns(int name, int model) {
    const uint64_t now = fake_now(NULL);
    double ns = 0;
    for (int i = 0; i < run.change_count; i++) {
        const uint64_t end = i + 1 < run.change_count ? lower(run.changes[i + 1].at, now) : now;
        ns += (double)(end - lower(run.changes[i].at, end)) * run.changes[i].shares[name][model];
    }
    return ns;
}

static void check_metrics(void) {
    scrape(&run.scraped, run.timer);
    for (int name = 0; name < NAMES; name++) {
        double all_ns = expected_ns(name, MODELS);
        for (int model = 0; model < MODELS; model++) {
            char label[16];
            snprintf(label, sizeof label, "model=\"%s\"", models[model]);
            const double seconds = sum_of(&run.scraped, "stage_seconds_total", names[name], label);
            EXPECT_EQ(seconds * 1e6 + 0.5, expected_ns(name, model) / 1e3);
            all_ns += expected_ns(name, model);
        }
        EXPECT_EQ(sum_of(&run.scraped, "stage_seconds_total", names[name], "") * 1e6 + 0.5, all_ns / 1e3);
    }
}

static void wait_for_device(void) {
    advance(work_done_at() - fake_now(NULL));
}

static void run_program(const payers *payer, int depth);

static void run_stage(const payers *payer, int depth) {
    const int name = (int)below(NAMES);
    const payers *outer = run.payer_of[name];
    STAGETIMER_SCOPEF("%s", names[name]);
    run.payer_of[name] = outer && run.timing == STAGETIMER_EVENTS ? outer : payer;
    note_change();
    run_program(payer, depth);
    run.payer_of[name] = outer;
    note_change();
}

static void run_for_others(int depth) {
    payers payer = {.count = (int)below(3)};
    for (int i = 0, model = (int)below(MODELS); i < payer.count; i++, model = (model + 1) % MODELS) {
        payer.models[i] = model;
        payer.members[i] = run.requests[model];
    }
    if (payer.count == 2) {
        STAGETIMER_USE_BATCH(payer.members, 2);
        run_program(&payer, depth);
    } else {
        STAGETIMER_USE(payer.count ? payer.members[0] : stagetimer_totals(run.timer));
        run_program(&payer, depth);
    }
}

static void run_program(const payers *payer, int depth) {
    for (uint32_t left = 1 + below(4); left; left--) {
        const uint32_t choice = below(depth < MAX_DEPTH ? 20 : 8);
        const uint64_t ns = MS(2 + 2 * below(5));
        if (choice < 3 && run.timing == STAGETIMER_EVENTS) {
            run.idle_at = work_done_at() + ns;
        } else if (choice < 5) {
            advance(ns);
        } else if (choice < 7) {
            check_metrics();
        } else if (choice < 8) {
            const int model = (int)below(MODELS);
            wait_for_device();
            stagetimer_finish(run.requests[model], STAGETIMER_SUCCEEDED);
            stagetimer_destroy(run.requests[model]);
            start_request(model);
            note_change();
        } else if (choice < 15) {
            run_stage(payer, depth + 1);
        } else {
            run_for_others(depth + 1);
        }
    }
}

/* A stage on the idle device ties the device's clock to the host's. */
static void warm_up(void) {
    STAGETIMER_FORWARD(run.timer);
    stage("warm_up", MS(1));
}

static void run_programs(stagetimer_timing timing) {
    for (uint32_t program = 0; program < PROGRAMS; program++) {
        seed_choices(program);
        memset(&run, 0, sizeof run);
        here = (workplace){fake_now, advance, &run.idle_at, 0};
        run.timer = fake_clock_timer();
        run.timing = timing;
        stagetimer_set_device(run.timer, two_queue_device());
        stagetimer_set_timing(run.timer, timing);
        warm_up();
        for (int model = 0; model < MODELS; model++) {
            start_request(model);
        }
        run_for_others(0);
        wait_for_device();
        check_metrics();
        forget_page(&run.scraped);
        for (int model = 0; model < MODELS; model++) {
            stagetimer_destroy(run.requests[model]);
        }
        stagetimer_destroy(run.timer);
    }
}

TEST(each_moment_of_nested_stages_with_one_name_goes_to_the_labels_of_the_innermost) {
    run_programs(STAGETIMER_SYNC);
}

TEST(under_events_each_moment_goes_to_the_labels_of_the_outermost) {
    run_programs(STAGETIMER_EVENTS);
}
