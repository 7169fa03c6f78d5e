/* Compares what the library reports with the ledger. */
#include "ledger.h"

enum { ROOM = NAMES + 1 };

static stagetimer_stage find_row(const stagetimer_stage rows[ROOM], int name) {
    while (rows->name && strcmp(rows->name, name_of(name)) != 0) {
        rows++;
    }
    return *rows;
}

void check_rows(stagetimer *timer, const totals *expected, bool with_reported) {
    stagetimer_stage rows[ROOM] = {{0}};
    EXPECT(stagetimer_stages(timer, rows, ROOM) < ROOM);
    for (int name = 0; name < FORWARD; name++) {
        const stagetimer_stage found = find_row(rows, name);
        const row *wanted = &expected->rows[name];
        EXPECT_EQ(found.calls, wanted->calls);
        EXPECT_EQ(found.min_ns, wanted->min_ns);
        EXPECT_EQ(found.max_ns, wanted->max_ns);
        if (name == OTHER_PIPELINE) {
            continue;
        }
        EXPECT_EQ(found.total_ns, wanted->host_ns);
        EXPECT(found.self_ns <= found.total_ns);
        if (with_reported && found.calls && !is_op(name)) {
            EXPECT_EQ(stagetimer_seconds(timer, name_of(name)) * 1e9 + 0.5, wanted->reported_ns);
        }
    }
}

void check_self_times(const request *finished) {
    stagetimer_stage rows[ROOM] = {{0}};
    stagetimer_stages(finished->timer, rows, ROOM);
    for (int name = 0; name <= STEP; name++) {
        EXPECT_EQ(find_row(rows, name).self_ns,
                  finished->charged.rows[name].host_ns - finished->inner_ns[name]);
    }
}

static uint64_t longest_interval_ns(stagetimer *timer) {
    static const char key[] = "\"longest_step_interval_ms\":";
    const char *found = strstr(formatted(stagetimer_format_perf_dump, timer), key);
    return found ? (uint64_t)(strtod(found + strlen(key), NULL) * 1e6 + 0.5) : 0;
}

static bool has_answered_all(const pipeline *asked) {
    return !asked->device_busy_until || (!suspensions && asked->device_busy_until <= fake_now(NULL));
}

void check_request(const request *checked) {
    stagetimer_stage rows[ROOM] = {{0}};
    check_rows(checked->timer, &checked->charged, false);
    stagetimer_stages(checked->timer, rows, ROOM);
    for (int name = 0; name < FORWARD; name++) {
        const stagetimer_stage found = find_row(rows, name);
        const row *wanted = &checked->charged.rows[name];
        EXPECT_EQ(found.first_start_ns, wanted->calls ? wanted->first_start - checked->start : 0);
        EXPECT_EQ(found.last_end_ns, wanted->calls ? wanted->last_end - checked->start : 0);
        EXPECT_EQ(found.batch_size, wanted->batch_size);
        EXPECT_EQ((found.flags & STAGETIMER_NOT_POPPED) != 0, wanted->not_popped);
    }
    EXPECT_EQ(stagetimer_value(checked->timer, "forward", "tokens"), checked->tokens);
    EXPECT_EQ(stagetimer_value(checked->timer, "forward", "level"), checked->level);
    EXPECT_EQ(stagetimer_value(checked->timer, "forward", "first_token") * 1e6 + 0.5,
              checked->first_token < 0 ? 0 : checked->first_token / 1e3);
    if (!checked->has_unclear_intervals) {
        const bool is_whole = !checked->has_marked_step || has_answered_all(checked->owner);
        EXPECT_BETWEEN(longest_interval_ns(checked->timer), is_whole ? checked->longest_interval_ns : 0,
                       checked->longest_interval_ns);
    }
}

static double tokens_of(const pipeline *counted) {
    double tokens = 0;
    for (int group = 0; group < GROUPS; group++) {
        tokens += counted->since_reset.groups[group].tokens;
    }
    return tokens;
}

/* Reading the totals waits for the device, so the device must not be suspended. */
void check_totals(pipeline *checked) {
    stagetimer *timer = stagetimer_totals(checked->timer);
    const row *forward = &checked->since_reset.all.rows[FORWARD];
    check_rows(timer, &checked->since_reset.all, true);
    settle_open_calls(checked);
    EXPECT_EQ(stage_of(timer, "forward").calls, forward->calls);
    EXPECT_EQ(stage_of(timer, "forward").total_ns, forward->host_ns);
    EXPECT_EQ(stagetimer_value(timer, "forward", "tokens"), tokens_of(checked));
    EXPECT_EQ(stagetimer_value(timer, "forward", "level"), checked->since_reset.highest_level);
}

void check_summary(const pipeline *checked) {
    stagetimer_stage_summary stages[ROOM] = {{0}};
    const size_t count = stagetimer_summary(checked->timer, stages, ROOM);
    for (int name = 0; name < FORWARD; name++) {
        stagetimer_stage_summary found = {0};
        for (size_t i = 0; i < count; i++) {
            found = !strcmp(stages[i].name, name_of(name)) ? stages[i] : found;
        }
        EXPECT_EQ(found.requests, checked->since_reset.runs[name]);
        EXPECT_EQ(found.mean_ns, found.requests ? checked->since_reset.sum_ns[name] / found.requests : 0);
        EXPECT_EQ(found.max_ns, checked->since_reset.max_ns[name]);
    }
    for (int outcome = 0; outcome < 3; outcome++) {
        EXPECT_EQ(stagetimer_requests(checked->timer, (stagetimer_outcome)outcome),
                  checked->since_reset.outcomes[outcome]);
    }
}

/* A request counts once, however many of its tasks are in the stage. */
static int requests_in_stage(const pipeline *owner, int name) {
    int count = 0;
    for (int i = 0; i < open_count; i++) {
        const binding *to = open_scopes[i]->to;
        for (int member = 0; to->owner == owner && open_scopes[i]->name == name && member < to->count;
             member++) {
            int first = 0;
            while (first < i && (open_scopes[first]->name != name ||
                                 !charges(open_scopes[first]->to, to->members[member]))) {
                first++;
            }
            count += first == i && !to->members[member]->is_finished;
        }
    }
    return count;
}

/* Group 0 is whatever the others leave of the whole. */
static double sum_in_group(const page *scraped, const char *metric, const char *part, int group) {
    char label[32];
    double sum = 0;
    if (group) {
        snprintf(label, sizeof label, "size=\"%s\"", label_of(group));
        return sum_of(scraped, metric, part, label);
    }
    for (int other = 1; other < GROUPS; other++) {
        sum += sum_in_group(scraped, metric, part, other);
    }
    return sum_of(scraped, metric, part, "") - sum;
}

/* A scope counts once the device has answered. Until then, the counters may only be behind. A batch's time
 * is split in whole nanoseconds, so a group's part is compared to the microsecond. */
static void check_stage_metrics(const pipeline *checked, int name, bool has_all_answers) {
    const page *scraped = &checked->since_reset.scraped;
    const row *all = &checked->since_reset.all.rows[name];
    char stage[32];
    snprintf(stage, sizeof stage, "stage=\"%s\"", name_of(name));
    EXPECT_EQ(sum_of(scraped, "requests_in_stage", stage, ""), requests_in_stage(checked, name));
    EXPECT_BETWEEN(sum_of(scraped, "stage_calls_total", stage, ""), has_all_answers ? all->calls : 0,
                   all->calls);
    const bool is_whole = has_all_answers && !(suspensions && has_steady_devices);
    double all_ns = 0;
    for (int group = 0; group < GROUPS && !checked->has_unclear_seconds; group++) {
        const double ns = checked->since_reset.groups[group].stage_ns[name];
        all_ns += ns;
        if (!checked->since_reset.has_unclear_shares) {
            EXPECT_BETWEEN(sum_in_group(scraped, "stage_seconds_total", stage, group) * 1e9,
                           is_whole ? ns - 1e3 : -1e3, ns + 1e3);
        }
    }
    if (!checked->has_unclear_seconds) {
        EXPECT_BETWEEN(sum_of(scraped, "stage_seconds_total", stage, "") * 1e9, is_whole ? all_ns - 1e3 : 0,
                       all_ns + 1e3);
    }
}

/* The requests of group 0 change their labels, so only the other groups' counters are known. */
static void check_accepted(pipeline *checked, int name) {
    char series[64];
    snprintf(series, sizeof series, "stage=\"%s\",name=\"accepted\"", name_of(name));
    for (int group = 1; group < GROUPS; group++) {
        labelled *wanted = &checked->since_reset.groups[group];
        if (wanted->accepted[name] > wanted->most_accepted[name]) {
            wanted->most_accepted[name] = wanted->accepted[name];
        }
        EXPECT_EQ(sum_in_group(&checked->since_reset.scraped, "count_total", series, group),
                  wanted->most_accepted[name]);
    }
}

void check_metrics(pipeline *checked) {
    page *scraped = &checked->since_reset.scraped;
    const bool has_all_answers = has_answered_all(checked);
    scrape(scraped, checked->timer);
    settle_open_calls(checked);
    for (int name = 0; name < NAMES; name++) {
        if (!is_op(name)) {
            check_stage_metrics(checked, name, has_all_answers);
            check_accepted(checked, name);
        }
    }
    for (int group = 0; group < GROUPS; group++) {
        const labelled *wanted = &checked->since_reset.groups[group];
        EXPECT_EQ(sum_in_group(scraped, "count_total", "tokens", group), wanted->tokens);
        if (!checked->since_reset.has_unclear_intervals) {
            EXPECT_BETWEEN(sum_in_group(scraped, "step_interval_seconds_count", "", group),
                           has_all_answers ? wanted->intervals : 0, wanted->intervals);
            EXPECT_BETWEEN(sum_in_group(scraped, "step_interval_seconds_sum", "", group) * 1e9 + 0.5,
                           has_all_answers ? wanted->interval_ns : 0, wanted->interval_ns);
        }
    }
    EXPECT_EQ(sum_of(scraped, "level", "", ""), checked->since_reset.latest_level);
    EXPECT_EQ(sum_of(scraped, "dropped_total", "incomplete", ""), checked->incomplete);
    EXPECT_EQ(sum_of(scraped, "dropped_total", "", ""), checked->incomplete);
    EXPECT_EQ(sum_of(scraped, "requests_total", "succeeded", "size="), checked->since_reset.labelled);
}
