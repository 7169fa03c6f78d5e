#include "dumps.h"

enum {
    TAG,
    OUTCOME,
    TOTAL,
    STEPS,
    DENOISE_STEPS,
    LABELS,
    VALUES,
    MARKS,
    RATES,
    STAGES,
    INCOMPLETE,
    PEAK_MEMORY,
    CHECKPOINTS,
    SNAPSHOTS,
    DUMP_KEYS
};

static const json dump_keys[DUMP_KEYS] = {
    [TAG] = JSON_KEY("tag"),
    [OUTCOME] = JSON_KEY("outcome"),
    [TOTAL] = JSON_KEY("total_duration_ms"),
    [STEPS] = JSON_KEY("steps"),
    [DENOISE_STEPS] = JSON_KEY("denoise_steps_ms"),
    [LABELS] = JSON_KEY("labels"),
    [VALUES] = JSON_KEY("values"),
    [MARKS] = JSON_KEY("marks"),
    [RATES] = JSON_KEY("rates"),
    [STAGES] = JSON_KEY("stages"),
    [INCOMPLETE] = JSON_KEY("incomplete"),
    [PEAK_MEMORY] = JSON_KEY("peak_memory_mb"),
    [CHECKPOINTS] = JSON_KEY("memory_checkpoints"), /* in SGLang's dump */
    [SNAPSHOTS] = JSON_KEY("memory_snapshots")};    /* the same, in SGLang's log */

enum { NAME, DURATION, EXECUTION_TIME, STEP, ITEM_KEYS };

static const json item_keys[ITEM_KEYS] = {JSON_KEY("name"), JSON_KEY("duration_ms"),
                                          JSON_KEY("execution_time_ms"), JSON_KEY("step")};

static void refuse(dump_reader *read, json value, const char *why) {
    if (!read->error) {
        read->error_at = value.at;
        read->error = why;
    }
}

/* False for a time that was not measured, and for a bad one. */
static bool read_milliseconds(dump_reader *read, json value, double *ns) {
    int64_t whole = 0;
    if (json_is_absent(value)) {
        return false;
    }
    if (!json_fixed(value, 6, &whole) || whole < 0) {
        refuse(read, value, "expected a duration in milliseconds, of 0 or more");
        return false;
    }
    *ns = (double)whole;
    return true;
}

static void note_time(dump_reader *read, json stage, json value) {
    double ns = 0;
    if (read_milliseconds(read, value, &ns)) {
        APPEND(read->times, ((stage_time){map_values(&read->run->stages, &stage, 1), ns}));
    }
}

/* A list of stages or of denoising steps. In a baseline the steps are an object by index. */
static void note_list(dump_reader *read, json list) {
    uint32_t steps = 0;
    double steps_ns = 0;
    json item[ITEM_KEYS];
    for (json_cursor cursor = json_enter(list.at); json_next_picking(&cursor, item_keys, item, ITEM_KEYS);) {
        const json time = item[DURATION].length ? item[DURATION] : item[EXECUTION_TIME];
        double ns = 0;
        if (json_starts(item[NAME], '"')) {
            note_time(read, item[NAME], time.length ? time : cursor.value);
        } else if (time.length && !item[STEP].length) {
            refuse(read, cursor.value, "expected a stage's \"name\" or a \"step\" beside this duration");
        } else if (read_milliseconds(read, time.length ? time : cursor.value, &ns)) {
            steps++;
            steps_ns += ns;
        }
    }
    if (steps) {
        APPEND(read->times, ((stage_time){stage_named(read->run, MEAN_STEP), steps_ns / steps}));
    }
}

static void add_noted_times(dump_reader *read) {
    for (uint32_t i = 0; i < read->times.count; i++) {
        add_time(read->run, read->times.at[i].stage, read->times.at[i].ns, false);
    }
}

static bool lists(json array, json item) {
    for (json_cursor listed = json_enter(array.at); json_next(&listed);) {
        if (listed.value.length == item.length && !memcmp(listed.value.at, item.at, item.length)) {
            return true;
        }
    }
    return false;
}

/* {"decode":{"tokens":128}}. A value that is null or NaN was not measured. */
static void add_values(dump_reader *read, json by_stage, const char *suffix, json marks) {
    read->name = read->name.data ? read->name : new_sink();
    for (json_cursor stage = json_members(by_stage); json_next(&stage);) {
        const uint32_t stage_number = map_values(&read->run->stages, &stage.key, 1);
        for (json_cursor value = json_members(stage.value); json_next(&value);) {
            double amount = 0;
            read->name.used = 0;
            json_put_text(&read->name, value.key);
            stagetimer_put_(&read->name, suffix);
            if (json_number(value.value, &amount)) {
                add_value(read->run, stage_number, text_of(&read->name), amount, lists(marks, value.key),
                          EACH_REQUEST);
            }
        }
    }
}

void add_peak_memory(run_log *run, json mib) {
    double amount = 0;
    if (json_number(mib, &amount)) {
        add_value(run, stage_named(run, "forward"), "peak_memory_mb", amount, false, EACH_REQUEST);
    }
}

static bool is_dump(const json dump[DUMP_KEYS]) {
    json item[ITEM_KEYS];
    json_cursor first = json_enter((dump[STAGES].length ? dump[STAGES] : dump[STEPS]).at);
    return dump[TOTAL].length || (json_next_picking(&first, item_keys, item, ITEM_KEYS) &&
                                  (item[DURATION].length || item[EXECUTION_TIME].length));
}

static outcome outcome_of(const json dump[DUMP_KEYS]) {
    if (json_is(dump[OUTCOME], "failed")) {
        return OUTCOME_FAILED;
    }
    if (json_is(dump[OUTCOME], "cancelled") || json_is(dump[OUTCOME], "unfinished")) {
        return OUTCOME_CANCELLED;
    }
    return json_starts(dump[INCOMPLETE], 't') || json_is(dump[INCOMPLETE], "true") ? OUTCOME_INCOMPLETE
                                                                                   : OUTCOME_SUCCEEDED;
}

static void add_dump(dump_reader *read, const json dump[DUMP_KEYS], outcome how) {
    const json no_marks = {NULL, 0};
    const uint32_t pipeline = map_values(&read->run->pipelines, &dump[TAG], 1);
    read->run->tags_are_pipelines = dump[OUTCOME].length > 0;
    begin_request(read->run, pipeline, read->run->tags_are_pipelines ? pipeline : 0, dump[LABELS], how);
    add_noted_times(read);
    add_values(read, dump[VALUES], "", dump[MARKS]);
    add_values(read, dump[RATES], "/s", no_marks);
    if (!dump[VALUES].length) { /* our own checkpoints only repeat those */
        add_values(read, dump[CHECKPOINTS].length ? dump[CHECKPOINTS] : dump[SNAPSHOTS], "", no_marks);
    }
    add_peak_memory(read->run, dump[PEAK_MEMORY]);
}

bool read_dump(dump_reader *read, json object) {
    json dump[DUMP_KEYS];
    json_pick(object, dump_keys, dump, DUMP_KEYS);
    if (!is_dump(dump)) {
        return false;
    }
    const outcome how = outcome_of(dump);
    read->times.count = 0;
    note_time(read, (json)JSON_KEY("forward"), dump[TOTAL]);
    note_list(read, dump[STAGES]);
    note_list(read, dump[STEPS]);
    note_list(read, dump[DENOISE_STEPS]);
    if (how != OUTCOME_SUCCEEDED) { /* it must count as a failure, whatever its times are */
        read->error = NULL;
    }
    if (!read->error) {
        add_dump(read, dump, how);
    }
    return true;
}

/* Each scenario is another workload, so each is a pipeline. */
bool read_scenario(dump_reader *read, json name, json object) {
    const json stages = json_member(object, "stages_ms");
    if (!json_starts(stages, '{')) {
        return false;
    }
    read->times.count = 0;
    note_time(read, (json)JSON_KEY("forward"), json_member(object, "expected_e2e_ms"));
    for (json_cursor stage = json_members(stages); json_next(&stage);) {
        note_time(read, stage.key, stage.value);
    }
    /* A baseline may list only a sample of its steps, so the mean that it states comes first. */
    const json mean_step = json_member(object, "expected_avg_denoise_ms");
    if (json_is_absent(mean_step)) {
        note_list(read, json_member(object, "denoise_step_ms"));
    } else {
        note_time(read, (json)JSON_KEY(MEAN_STEP), mean_step);
    }
    if (!read->error) {
        const uint32_t pipeline = map_values(&read->run->pipelines, &name, 1);
        read->run->tags_are_pipelines = true;
        begin_request(read->run, pipeline, pipeline, (json){NULL, 0}, OUTCOME_SUCCEEDED);
        add_noted_times(read);
    }
    return true;
}
