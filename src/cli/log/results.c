#include "results.h"
#include "durations.h"

typedef struct {
    const char *stage;
    const char *value; /* the name of a value, or NULL for the stage's time */
    double statistic, amount;
} stated_figure;

typedef struct {
    LIST(stated_figure) figures;
    json bad;
} stating;

/* "mean", "median", "max" or "p99". False for any other word, such as "std". */
static bool read_statistic(stagetimer_word_ word, double *statistic) {
    static const double named[] = {STATED_MEAN, 50, 100};
    const int choice = stagetimer_choice_(word, "mean, median, max");
    if (choice >= 0) {
        *statistic = named[choice];
        return true;
    }
    return word.length > 1 && *word.at == 'p' && is_digit(word.at[1]) &&
           json_number((json){word.at + 1, word.length - 1}, statistic) && *statistic <= 100;
}

/* Whether the key is `prefix` and then a statistic. */
static bool has_statistic_after(const char *key, const char *prefix, double *statistic) {
    return starts_with(key, prefix) && read_statistic(word_of(key + strlen(prefix)), statistic);
}

/* Both benchmarks write 0 for what they did not measure. `scale` turns the number into the figure's unit. */
static void state(stating *found, stated_figure figure, json number, double scale) {
    if (json_is_absent(number)) {
        return;
    }
    if (!json_number(number, &figure.amount) || figure.amount < 0) {
        found->bad = found->bad.length ? found->bad : number;
    } else if (figure.amount > 0) {
        figure.amount *= scale;
        APPEND(found->figures, figure);
    }
}

static void state_stages(stating *found, json stages, double statistic) {
    for (json_cursor member = json_members(stages); json_next(&member);) {
        int64_t ns = 0;
        if (stage_duration_of(&member, &ns)) {
            APPEND(found->figures, ((stated_figure){json_text(member.key), NULL, statistic, (double)ns}));
        } else if (!json_is_absent(member.value) && !found->bad.length) {
            found->bad = member.value;
        }
    }
}

static const char *rate_named(const char *key) {
    static const char *const rates[][2] = {{"request_throughput", "requests/s"},
                                           {"throughput_qps", "requests/s"},
                                           {"output_throughput", "output_tokens/s"},
                                           {"total_token_throughput", "tokens/s"}};
    for (size_t i = 0; i < STAGETIMER_COUNT_(rates); i++) {
        if (!strcmp(key, rates[i][0])) {
            return rates[i][1];
        }
    }
    return NULL;
}

static void state_member(stating *found, const char *key, json value) {
    const size_t first_word = strcspn(key, "_");
    double statistic = 0;
    if (has_statistic_after(key, "latency_", &statistic)) {
        state(found, (stated_figure){"forward", NULL, statistic, 0}, value, 1e9);
    } else if (has_statistic_after(key, "stage_durations_", &statistic)) {
        state_stages(found, value, statistic);
    } else if (has_statistic_after(key, "peak_memory_mb_", &statistic)) {
        state(found, (stated_figure){"forward", "peak_memory_mb", statistic, 0}, value, 1);
    } else if (rate_named(key)) {
        state(found, (stated_figure){"forward", rate_named(key), STATED_MEAN, 0}, value, 1);
    } else if (ends_with(key, "_ms") && first_word + strlen("_ms") < strlen(key) &&
               read_statistic((stagetimer_word_){key, first_word}, &statistic)) { /* "p99_ttft_ms" */
        const char *name = key + first_word + 1;
        const char *stage = word_text((stagetimer_word_){name, strlen(name) - strlen("_ms")});
        state(found, (stated_figure){strcmp(stage, "e2el") ? stage : "forward", NULL, statistic, 0}, value,
              1e6);
    }
}

static bool read_count(json object, const char *key, uint32_t *count) {
    int64_t number = 0;
    const bool is_count = json_fixed(json_member(object, key), 0, &number) && number >= 0 && number < 1 << 30;
    *count = is_count ? (uint32_t)number : *count;
    return is_count;
}

static bool read_counts(json object, request_counts *counts) {
    uint32_t sent = 0;
    if (!read_count(object, "completed", &counts->succeeded) &&
        !read_count(object, "completed_requests", &counts->succeeded)) {
        return false;
    }
    if (!read_count(object, "failed", &counts->failed) &&
        !read_count(object, "failed_requests", &counts->failed) && read_count(object, "num_prompts", &sent)) {
        counts->failed = (uint32_t)stagetimer_minus_(sent, counts->succeeded);
    }
    return true;
}

/* Results that share a file are of different workloads, so each is a pipeline, named by its place. */
static void add_result(run_log *run, const stating *found, request_counts counts, uint32_t place) {
    const uint32_t pipeline = map_text(&run->pipelines, word_of(format("result %u", place)));
    const uint32_t number = begin_request(run, pipeline, pipeline, (json){NULL, 0}, OUTCOME_SUCCEEDED);
    map seen = {0}; /* vllm-omni states the latency's median and its p50, which must not add up */
    APPEND(run->counts, counts);
    run->tags_are_pipelines = place > 1;
    for (uint32_t i = 0; i < found->figures.count && counts.succeeded; i++) {
        const stated_figure *one = &found->figures.at[i];
        const uint32_t stage = stage_named(run, one->stage);
        const uint32_t known = map_count(&seen);
        if (map_text(&seen, word_of(format("%u %g %s", stage, one->statistic,
                                           one->value ? one->value : ""))) < known) {
            continue;
        }
        if (one->value) {
            add_value(run, stage, one->value, one->amount, false, one->statistic);
        } else {
            add_figure(run, time_column(run, stage, one->statistic), number, one->amount);
        }
    }
}

bool read_result(run_log *run, json object, uint32_t *seen, json *bad) {
    request_counts counts = {0, 0};
    stating found = {0};
    if (!read_counts(object, &counts)) {
        return false;
    }
    for (json_cursor member = json_members(object); json_next(&member);) {
        char *key = json_text(member.key);
        state_member(&found, key, member.value);
        release(key);
    }
    /* Any object may say "completed". A benchmark in which all failed states only zeros. */
    const bool has_only_failures =
        !counts.succeeded && counts.failed && json_member(object, "duration").length;
    if (!found.figures.count && !has_only_failures) {
        return false;
    }
    *bad = found.bad;
    ++*seen;
    if (!found.bad.length) {
        add_result(run, &found, counts, *seen);
    }
    return true;
}
