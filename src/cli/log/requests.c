#include "requests.h"

static request *latest(const run_log *run) {
    return &run->requests.at[run->requests.count - 1];
}

void begin_request(run_log *run, uint32_t pipeline, outcome how) {
    APPEND(run->requests, ((request){-1, NONE, pipeline, run->labels.count, 0, how}));
}

void add_label(run_log *run, json key, json value) {
    const uint32_t key_number = map_values(&run->label_texts, &key, 1);
    APPEND(run->labels, ((label){key_number, map_values(&run->label_texts, &value, 1)}));
    latest(run)->label_count++;
}

static void add_figure(run_log *run, uint32_t stage, const char *name, unit kind, double amount) {
    if (latest(run)->outcome != OUTCOME_SUCCEEDED) {
        return;
    }
    const uint32_t metric = map_text(&run->metrics, word_of(name));
    if (metric == run->units.count) {
        APPEND(run->units, kind);
    }
    APPEND(run->figures, ((figure){amount, metric, stage, run->requests.count - 1}));
}

void add_time(run_log *run, uint32_t stage, double ns) {
    add_figure(run, stage, METRIC_TIME, UNIT_TIME, ns);
}

void add_total(run_log *run, uint32_t stage, double ns) {
    latest(run)->total_ns = ns;
    latest(run)->total_stage = stage;
    add_time(run, stage, ns);
}

void add_value(run_log *run, uint32_t stage, const char *name, double amount, bool is_mark) {
    /* A user's value of this name must not add to the stages' times. */
    name = strcmp(name, METRIC_TIME) ? name : METRIC_TIME " (value)";
    if (is_mark || ends_with(name, "_seconds")) {
        add_figure(run, stage, name, UNIT_TIME, amount * 1e9);
    } else if (ends_with(name, "_mb")) {
        add_figure(run, stage, name, UNIT_BYTES, amount * (1 << 20));
    } else {
        add_figure(run, stage, name, ends_with(name, "/s") ? UNIT_RATE : unit_of(name), amount);
    }
}

uint32_t stage_named(run_log *run, const char *name) {
    return map_text(&run->stages, word_of(name));
}

uint32_t find_metric(const run_log *run, const char *name) {
    for (uint32_t i = 0; i < map_count(&run->metrics); i++) {
        if (!strcmp(map_key(&run->metrics, i), name)) {
            return i;
        }
    }
    return NONE;
}

const char *label_of(const run_log *run, const request *labelled, stagetimer_word_ key) {
    for (uint32_t i = 0; i < labelled->label_count; i++) {
        const label *one = &run->labels.at[labelled->first_label + i];
        const char *text = map_key(&run->label_texts, one->key);
        if (strlen(text) == key.length && !memcmp(text, key.at, key.length)) {
            return map_key(&run->label_texts, one->value);
        }
    }
    return NULL;
}
