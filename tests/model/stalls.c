/* Random engines under a flight recorder that watches for stalls. The model keeps every stage and pause that
 * ran, and works out each warning one millisecond at a time. */
#include "page.h"

enum { ENGINES = 6, TURNS = 50, STREAMS = 5, MAX_RUNS = 4096, STALL_MS = 12, NAMED_CAUSES = 6 };
enum { WORDS_SIZE = 64, LINE_SIZE = 1024, NO_THREAD = -1 };

typedef struct {
    stagetimer *timer;
    char id[16];
    uint64_t bit; /* stands for it in a set of requests */
    int64_t steps, last_index;
    uint64_t last_step_end;
} stream;

/* A stage, a span, or the op gc or compile. Its times are in milliseconds. */
typedef struct run {
    const char *name;
    uint64_t start, end;
    uint64_t requests;      /* the set that it is charged to */
    char owner[WORDS_SIZE]; /* " for request r3" */
    int thread;             /* NO_THREAD for a span, and for a stage whose task was suspended */
    bool interrupts;
    const struct run *outer;
} run;

/* What a thread is charging, and the run that it is inside. */
typedef struct {
    stream *members[STREAMS];
    int count, thread;
    run like;
    const run *outer;
} spot;

typedef struct {
    char words[2 * WORDS_SIZE];
    uint64_t ms;
} cause;

static stagetimer *engine;
static stream streams[STREAMS];
static int streams_made;
static int64_t next_index;
static run runs[MAX_RUNS];
static int run_count;
static bool is_in_span;
static struct {
    stagetimer_task *task;
    stagetimer_scope stage;
    run *begun;
} waiter;
static uint64_t intervals, last_stall_start, last_stall_end;
static int stalls, files;
static char warning[LINE_SIZE], next_warning[LINE_SIZE];

static uint64_t now_ms(void) {
    return fake_now(NULL) / MS(1);
}

static void take_warning(void *user, stagetimer_level level, const char *line) {
    (void)user;
    if (level != STAGETIMER_INFO) {
        EXPECT_STR(next_warning, "");
        snprintf(*warning ? next_warning : warning, LINE_SIZE, "%s", line);
    }
}

static void take_file(void *user, const char *path) {
    (void)user;
    EXPECT_HAS(path, "stall-r");
    EXPECT_EQ(occurrences(read_file(path), "\"name\":\"stall\""), 2); /* the span's two ends */
    outline(path, "");
    EXPECT_EQ(remove(path), 0);
    files++;
}

/* ---- The model ---- */

static bool covers(const run *each, uint64_t ms) {
    return each->start <= ms && ms < each->end;
}

/* Whether a stage is part of an outer one for the same requests, which began within the interval too. */
static bool is_inner(const run *stage, const stream *stalled) {
    for (const run *outer = stage->outer; outer; outer = outer->outer) {
        const bool is_own = (stage->requests & stalled->bit) != 0;
        const bool has_same_owner =
            is_own ? (outer->requests & stalled->bit) != 0
                   : !(outer->requests & stalled->bit) && !strcmp(outer->owner, stage->owner);
        if (!outer->interrupts && has_same_owner && outer->start >= stalled->last_step_end) {
            return true;
        }
    }
    return false;
}

/* What one millisecond goes to, or NULL. The runs are in the order that they began. */
static const run *cause_at(uint64_t ms, const stream *stalled, int thread) {
    const run *found = NULL;
    for (const run *each = runs; each < runs + run_count; each++) {
        const bool is_near = each->requests & stalled->bit || each->thread == thread;
        const bool is_held = found && !(found->requests & stalled->bit) && found->requests;
        const bool yields = (found && found->interrupts) || (is_held && !strcmp(each->name, "queue"));
        if (covers(each, ms) && (each->interrupts || (is_near && !yields && !is_inner(each, stalled)))) {
            found = each;
        }
    }
    return found;
}

static int larger_first(const void *a, const void *b) {
    return (int)((const cause *)b)->ms - (int)((const cause *)a)->ms;
}

/* Fills `causes`, largest first. Returns the milliseconds that have none. */
static uint64_t find_causes(cause *causes, int *count, const stream *stalled, int thread) {
    uint64_t unaccounted = 0;
    for (uint64_t ms = stalled->last_step_end; ms < now_ms(); ms++) {
        const run *found = cause_at(ms, stalled, thread);
        const bool is_own = found && !found->interrupts && found->requests & stalled->bit;
        int at = 0;
        if (!found) {
            unaccounted++;
            continue;
        }
        snprintf(causes[*count].words, sizeof causes->words, "in %s%s%s", is_own ? "its own " : "",
                 found->name, is_own || found->interrupts ? "" : found->owner);
        while (strcmp(causes[at].words, causes[*count].words) != 0) {
            at++;
        }
        causes[at].ms++;
        *count += at == *count;
    }
    qsort(causes, (size_t)*count, sizeof *causes, larger_first);
    return unaccounted;
}

/* Causes of one size may come in any order, so each part of the warning is looked up. `parts` is cut up. */
static void check_breakdown(char *parts, const stream *stalled, int thread) {
    cause causes[128] = {{"", 0}};
    int count = 0;
    int named = 0;
    uint64_t unaccounted = find_causes(causes, &count, stalled, thread);
    uint64_t left = now_ms() - stalled->last_step_end;
    uint64_t size_before = left;
    char rest[WORDS_SIZE];
    snprintf(rest, sizeof rest, "in %d more", count - NAMED_CAUSES);
    for (char *part = strtok(parts, ","); part; part = strtok(NULL, ",")) {
        char *words = NULL;
        const uint64_t ms = strtoull(part, &words, 10);
        int at = 0;
        EXPECT(!strncmp(words, ".00 ms ", strlen(".00 ms ")));
        words += strlen(".00 ms ");
        left -= ms;
        if (!strcmp(words, rest)) {
            EXPECT_EQ(named, NAMED_CAUSES);
            continue;
        }
        EXPECT(ms <= size_before);
        size_before = ms;
        if (!strcmp(words, "unaccounted")) {
            EXPECT_EQ(ms, unaccounted);
            unaccounted = 0;
            continue;
        }
        while (at < count && strcmp(causes[at].words, words) != 0) {
            at++;
        }
        EXPECT_STR(at < count && causes[at].ms == ms ? "" : warning, "");
        EXPECT_EQ(ms, causes[named++].ms);
    }
    EXPECT_EQ(named, lower((uint64_t)count, NAMED_CAUSES));
    EXPECT_EQ(left, 0);
    EXPECT_EQ(unaccounted, 0);
}

static bool is_held_up(const stream *each) {
    return each->steps && now_ms() - each->last_step_end > STALL_MS;
}

static bool is_member(const spot *at, const stream *each) {
    for (int i = 0; i < at->count; i++) {
        if (at->members[i] == each) {
            return true;
        }
    }
    return false;
}

/* The members that waited at least since `since`, and the others that stopped at about the stall's start. */
static int count_held_up(const spot *at, const stream *stalled, uint64_t since) {
    int held_up = 0;
    for (const stream *each = streams; each < streams + STREAMS; each++) {
        const uint64_t apart = higher(each->last_step_end, stalled->last_step_end) -
                               lower(each->last_step_end, stalled->last_step_end);
        held_up +=
            is_held_up(each) && (is_member(at, each) ? each->last_step_end <= since : apart <= STALL_MS);
    }
    return held_up;
}

/* Takes the first of the warnings. An interval is no new stall if it and the last stall would both be short
 * without the time that they share. */
static void check_warning(const spot *at, const stream *stalled, uint64_t since, int64_t index) {
    char expected[LINE_SIZE];
    char parts[LINE_SIZE];
    const int held_up = count_held_up(at, stalled, since);
    const uint64_t told_from = higher(stalled->last_step_end, last_stall_start);
    const uint64_t told = higher(last_stall_end, told_from) - told_from;
    if (higher(now_ms() - stalled->last_step_end, last_stall_end - last_stall_start) - told <= STALL_MS) {
        return;
    }
    const int length =
        snprintf(expected, sizeof expected, "request %s took %d.00 ms from step %d to step %d:", stalled->id,
                 (int)(now_ms() - stalled->last_step_end), (int)stalled->last_index, (int)index);
    EXPECT_HAS(warning, expected);
    snprintf(parts, sizeof parts, "%s", strstr(warning, expected) + length);
    snprintf(expected, sizeof expected, "; the stall held up %d requests", held_up);
    EXPECT_STR(parts + strcspn(parts, ";"), held_up > 1 ? expected : "");
    parts[strcspn(parts, ";")] = '\0';
    check_breakdown(parts, stalled, at->thread);
    last_stall_start = stalled->last_step_end;
    last_stall_end = now_ms();
    stalls++;
    memcpy(warning, next_warning, sizeof warning);
    next_warning[0] = '\0';
}

/* The member that waited longest stands for the batch, unless it waited a stall longer than another. */
static void step_ended(const spot *at, int64_t index) {
    const stream *longest = NULL;
    const stream *shortest = NULL;
    for (int i = 0; i < at->count; i++) {
        const stream *member = at->members[i];
        if (is_held_up(member)) {
            longest = !longest || member->last_step_end < longest->last_step_end ? member : longest;
            shortest = !shortest || member->last_step_end > shortest->last_step_end ? member : shortest;
        }
    }
    if (longest && shortest) {
        const bool are_apart = shortest->last_step_end - longest->last_step_end > STALL_MS;
        check_warning(at, longest, (are_apart ? longest : shortest)->last_step_end, index);
        if (are_apart) {
            check_warning(at, shortest, shortest->last_step_end, index);
        }
    }
    EXPECT_STR(warning, "");
    for (int i = 0; i < at->count && at->members[i]; i++) {
        intervals += at->members[i]->steps++ > 0;
        at->members[i]->last_step_end = now_ms();
        at->members[i]->last_index = index;
    }
}

/* ---- The engine ---- */

/* No two runs begin at one moment unless one is inside the other, so "the latest to begin" is clear. */
static run *begin_run(const spot *at, const char *name) {
    EXPECT(run_count < MAX_RUNS);
    if (run_count && runs[run_count - 1].start == now_ms() && &runs[run_count - 1] != at->outer) {
        advance(MS(1));
    }
    run *begun = &runs[run_count++];
    *begun = at->like;
    begun->name = name;
    begun->start = now_ms();
    begun->end = UINT64_MAX;
    begun->thread = at->thread;
    begun->outer = at->outer;
    return begun;
}

static void work_inside(spot at, int depth);
static void serve(spot at, int depth);

static void run_stage(spot at, int depth, const char *name, bool interrupts) {
    run *begun = begin_run(&at, name);
    const stagetimer_scope scope = interrupts ? stagetimer_push_op(name, NULL) : stagetimer_push(name);
    begun->interrupts = interrupts;
    at.outer = begun;
    if (interrupts) {
        advance(MS(1 + below(one_in(4) ? 20 : 3)));
    } else {
        work_inside(at, depth + 1);
    }
    stagetimer_pop(scope);
    begun->end = now_ms();
}

static void run_step(spot at, int depth) {
    const int64_t index = next_index++;
    run *begun = begin_run(&at, "step");
    at.outer = begun;
    {
        STAGETIMER_STEP(index);
        work_inside(at, depth + 1);
    }
    begun->end = now_ms();
    step_ended(&at, index);
}

/* Half the time in a task that runs to its end without being suspended. */
static void serve_on(int thread, int depth) {
    stagetimer_task *task = one_in(2) ? stagetimer_task_create() : NULL;
    stagetimer_task_switch(task);
    serve((spot){.thread = thread}, depth);
    stagetimer_task_switch(NULL);
    stagetimer_task_destroy(task);
}

static void serve_on_helper(void *unused) {
    static int helpers;
    (void)unused;
    helpers++;
    seed_choices((uint32_t)helpers + 1);
    serve_on(helpers, 2);
}

static void run_span(spot at, int depth) {
    spot nowhere = at;
    nowhere.outer = NULL;
    nowhere.thread = NO_THREAD;
    run *begun = begin_run(&nowhere, "queue");
    stagetimer_span span = stagetimer_begin(stagetimer_current(), "queue");
    is_in_span = true;
    work_inside(at, depth + 1);
    is_in_span = false;
    stagetimer_end(&span);
    begun->end = now_ms();
}

/* Steps begin only at depth 0, so that none is inside another. */
static void work_inside(spot at, int depth) {
    static const char *const stages[] = {"prefill", "sample", "attention"};
    for (uint32_t actions = 1 + below(depth < 2 ? 3 : 2); actions; actions--) {
        const uint32_t action = depth > 3 ? 20 : below(depth ? 24 : 16);
        if (action < 3) {
            run_stage(at, depth, stages[action], false);
        } else if (action == 3) {
            run_stage(at, depth, one_in(2) ? "gc" : "compile", true);
        } else if (action == 4 && at.count && !is_in_span) {
            run_span(at, depth);
        } else if (action == 5 && depth < 2) {
            on_thread(serve_on_helper, NULL);
        } else if (action == 6) {
            serve(at, depth + 1);
        } else if (action == 7 && !depth && !at.outer) {
            run_stage(at, depth - 1, "decode", false); /* a loop, with steps inside it */
        } else if (!depth && at.count) {
            run_step(at, depth);
        } else {
            STAGETIMER_OP("matmul");
            advance(MS(below(one_in(30) ? 30 : 3)));
        }
    }
}

/* For one request, a batch, or the engine's totals. */
static void serve(spot at, int depth) {
    stagetimer *timers[STREAMS] = {stagetimer_totals(engine)};
    const uint32_t chosen = one_in(3) ? 1U << below(STREAMS + 1) : one_in(2) ? ~0U : below(1U << STREAMS);
    at.count = 0;
    at.like = (run){0};
    for (int i = 0; i < STREAMS; i++) {
        if (chosen >> i & 1) {
            timers[at.count] = streams[i].timer;
            at.members[at.count++] = &streams[i];
            at.like.requests |= streams[i].bit;
        }
    }
    if (at.count == 1) {
        snprintf(at.like.owner, sizeof at.like.owner, " for request %s", at.members[0]->id);
    } else if (at.count) {
        snprintf(at.like.owner, sizeof at.like.owner, " for a batch of %d", at.count);
    }
    const stagetimer_scope use = stagetimer_push_use(timers, at.count ? (size_t)at.count : 1);
    work_inside(at, depth);
    stagetimer_pop(use);
}

/* A handler that is suspended inside a stage holds up no request but its own. */
static void start_or_end_waiting(void) {
    if (waiter.task) {
        stagetimer_task_switch(waiter.task);
        stagetimer_pop(waiter.stage);
        stagetimer_task_switch(NULL);
        stagetimer_task_destroy(waiter.task);
        waiter.task = NULL;
        waiter.begun->end = now_ms();
        return;
    }
    const stream *served = &streams[below(STREAMS)];
    const spot at = {.thread = NO_THREAD, .like = {.requests = served->bit}};
    waiter.task = stagetimer_task_create();
    waiter.begun = begin_run(&at, "await");
    stagetimer_task_switch(waiter.task);
    stagetimer_push_use(&served->timer, 1);
    waiter.stage = stagetimer_push("await");
    stagetimer_task_switch(NULL);
}

static void replace_stream(stream *old) {
    stagetimer_finish(old->timer, STAGETIMER_SUCCEEDED);
    stagetimer_destroy(old->timer);
    *old = (stream){.bit = (uint64_t)1 << streams_made};
    snprintf(old->id, sizeof old->id, "r%d", ++streams_made);
    old->timer = stagetimer_request(engine, old->id);
    stagetimer_set_label(old->timer, "model", "large");
}

static void run_engine(void) {
    const stagetimer_profile_desc recorder = {
        .stall_ns = MS(STALL_MS), .max_files = 1000, .on_file = take_file};
    stagetimer_desc desc = fake_desc();
    page scraped = {0};
    desc.log = take_warning;
    engine = stagetimer_create(&desc);
    run_count = streams_made = 0;
    intervals = 0;
    EXPECT_EQ(stagetimer_profile_start(engine, &recorder), STAGETIMER_OK);
    for (int i = 0; i < STREAMS; i++) {
        replace_stream(&streams[i]);
    }
    for (int turn = 0; turn < TURNS; turn++) {
        serve_on(0, 0);
        if (one_in(3)) {
            start_or_end_waiting();
        }
        advance(MS(below(2)));
        if (one_in(4)) {
            replace_stream(&streams[below(STREAMS)]);
        }
    }
    if (waiter.task) {
        start_or_end_waiting();
    }
    EXPECT_EQ(stagetimer_profile_stop(engine), STAGETIMER_OK);
    EXPECT_EQ(files, stalls);
    scrape(&scraped, engine);
    EXPECT_EQ(sum_of(&scraped, "step_interval_seconds_count", "model=", ""), intervals);
    forget_page(&scraped);
    for (int i = 0; i < STREAMS; i++) {
        stagetimer_destroy(streams[i].timer);
        streams[i].timer = NULL;
    }
    stagetimer_destroy(engine);
}

TEST(each_stall_gives_one_file_and_one_warning_with_the_models_breakdown) {
    seed_choices(0);
    stagetimer_default();
    advance(MS(1)); /* or the counter would have no rate yet */
    for (int i = 0; i < ENGINES; i++) {
        run_engine();
    }
    EXPECT(stalls > 5 * ENGINES);
    EXPECT_STR(warning, "");
}
