#include "requests.h"

enum { TIME_METRIC_NUMBER };

run_log *new_run(const char *name, request_form form) {
    run_log *run = allocate(1, sizeof *run);
    *run = (run_log){.name = name, .form = form, .kind_key = new_sink()};
    map_text(&run->metrics, word_of(METRIC_TIME));
    APPEND(run->units, UNIT_TIME);
    return run;
}

static uint32_t kind_for(run_log *run, uint32_t pipeline, uint32_t worker, json labels) {
    const uint32_t head[] = {pipeline, worker};
    request_kind kind = {pipeline, worker, run->labels.count, 0};
    run->kind_key.used = 0;
    stagetimer_put_bytes_(&run->kind_key, (const char *)head, sizeof head);
    stagetimer_put_bytes_(&run->kind_key, labels.length ? labels.at : "", labels.length);
    const uint32_t number = map_object(&run->kind_numbers, run->kind_key.data, run->kind_key.used);
    if (number == run->kinds.count) {
        for (json_cursor member = json_members(labels); json_next(&member); kind.label_count++) {
            const uint32_t key = map_values(&run->label_texts, &member.key, 1);
            APPEND(run->labels, ((label){key, map_values(&run->label_texts, &member.value, 1)}));
        }
        APPEND(run->kinds, kind);
    }
    return number;
}

uint32_t begin_request(run_log *run, uint32_t pipeline, uint32_t worker, json labels, outcome how) {
    APPEND(run->requests, ((request){-1, kind_for(run, pipeline, worker, labels), how}));
    return run->requests.count - 1;
}

uint32_t begin_plain_request(run_log *run) {
    return begin_request(run, map_text(&run->pipelines, word_of("")), 0, (json){NULL, 0}, OUTCOME_SUCCEEDED);
}

uint32_t stage_named(run_log *run, const char *name) {
    return map_text(&run->stages, word_of(name));
}

static column *column_for(run_log *run, uint32_t metric, uint32_t stage, double statistic) {
    const double key[] = {metric, stage, statistic};
    const uint32_t number = map_object(&run->column_numbers, key, sizeof key);
    if (number == run->columns.count) {
        const char *name = map_key(&run->stages, stage);
        /* The outermost stage, or the last of SGLang's memory checkpoints. */
        const bool is_whole = !strcmp(name, "forward") || !strcmp(name, "after_forward");
        APPEND(run->columns,
               ((column){.metric = metric, .stage = stage, .statistic = statistic, .is_whole = is_whole}));
    }
    return &run->columns.at[number];
}

column *time_column(run_log *run, uint32_t stage, double statistic) {
    return column_for(run, TIME_METRIC_NUMBER, stage, statistic);
}

void add_figure(run_log *run, column *to, uint32_t request_number, double amount) {
    request *owner = &run->requests.at[request_number];
    if (to->is_whole && to->metric == TIME_METRIC_NUMBER && to->statistic == EACH_REQUEST) {
        owner->total_ns = STAGETIMER_MAX_(owner->total_ns, 0) + amount;
    }
    if (owner->outcome != OUTCOME_SUCCEEDED && owner->outcome != OUTCOME_WARM_UP) {
        return;
    }
    request_range *last = to->owners.count ? &to->owners.at[to->owners.count - 1] : NULL;
    if (last && last->first + last->count - 1 == request_number) {
        to->amounts.at[to->amounts.count - 1] += amount;
        return;
    }
    if (last && last->first + last->count == request_number) {
        last->count++;
    } else {
        APPEND(to->owners, ((request_range){request_number, 1}));
    }
    APPEND(to->amounts, amount);
}

void add_time(run_log *run, uint32_t stage, double ns, bool is_whole) {
    column *times = time_column(run, stage, EACH_REQUEST);
    times->is_whole = times->is_whole || is_whole;
    add_figure(run, times, run->requests.count - 1, ns);
}

void add_value(run_log *run, uint32_t stage, const char *name, double amount, bool is_mark,
               double statistic) {
    /* A user's value of this name must not add to the stages' times. */
    name = strcmp(name, METRIC_TIME) ? name : METRIC_TIME " (value)";
    const bool is_seconds = is_mark || ends_with(name, "_seconds");
    const bool is_mib = !is_seconds && ends_with(name, "_mb");
    const uint32_t metric = map_text(&run->metrics, word_of(name));
    if (metric == run->units.count) {
        APPEND(run->units, is_seconds              ? UNIT_TIME
                           : is_mib                ? UNIT_BYTES
                           : ends_with(name, "/s") ? UNIT_RATE
                                                   : unit_of(name));
    }
    add_figure(run, column_for(run, metric, stage, statistic), run->requests.count - 1,
               amount * (is_seconds ? 1e9
                         : is_mib   ? 1 << 20
                                    : 1));
}

void forget_figures(run_log *run) {
    for (uint32_t i = 0; i < run->columns.count; i++) {
        release(run->columns.at[i].amounts.at);
        release(run->columns.at[i].owners.at);
    }
    run->columns.count = 0;
}

uint32_t find_metric(const run_log *run, const char *name) {
    for (uint32_t i = 0; i < map_count(&run->metrics); i++) {
        if (!strcmp(map_key(&run->metrics, i), name)) {
            return i;
        }
    }
    return NONE;
}

const char *label_of(const run_log *run, const request_kind *kind, stagetimer_word_ key) {
    for (uint32_t i = 0; i < kind->label_count; i++) {
        const label *one = &run->labels.at[kind->first_label + i];
        const char *text = map_key(&run->label_texts, one->key);
        if (strlen(text) == key.length && !memcmp(text, key.at, key.length)) {
            return map_key(&run->label_texts, one->value);
        }
    }
    return NULL;
}

void count_outcome(uint32_t outcomes[OUTCOMES], const run_log *run, uint32_t request_number) {
    if (run->form == FORM_RESULT) {
        outcomes[OUTCOME_SUCCEEDED] += run->counts.at[request_number].succeeded;
        outcomes[OUTCOME_FAILED] += run->counts.at[request_number].failed;
    } else {
        outcomes[run->requests.at[request_number].outcome]++;
    }
}

uint32_t requests_in(const uint32_t outcomes[OUTCOMES]) {
    uint32_t count = 0;
    for (int i = 0; i < OUTCOMES; i++) {
        count += outcomes[i];
    }
    return count;
}

uint32_t successes_in(const run_log *run) {
    uint32_t outcomes[OUTCOMES] = {0};
    for (uint32_t i = 0; i < run->requests.count; i++) {
        count_outcome(outcomes, run, i);
    }
    return outcomes[OUTCOME_SUCCEEDED];
}
