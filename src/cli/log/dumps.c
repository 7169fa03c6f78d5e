#include "dumps.h"

static void refuse(dump_reader *read, json value, const char *why) {
    if (!read->error) {
        read->error_at = value.at;
        read->error = why;
    }
}

static double milliseconds(dump_reader *read, json value) {
    int64_t ns = 0;
    if (!json_fixed(value, 6, &ns) || ns < 0) {
        refuse(read, value, "expected a duration in milliseconds, of 0 or more");
    }
    return (double)ns;
}

/* A list of stages or of denoising steps. In a baseline the steps are an object by index. */
static void read_list(dump_reader *read, json list) {
    uint32_t steps = 0;
    double steps_ns = 0;
    for (json_cursor item = json_enter(list.at); json_next(&item);) {
        const json name = json_member(item.value, "name");
        json time = json_member(item.value, "duration_ms");
        time = time.length ? time : json_member(item.value, "execution_time_ms");
        const double ns = milliseconds(read, time.length ? time : item.value);
        if (json_starts(name, '"')) {
            add_time(read->dumps, map_values(&read->dumps->stages, &name, 1), ns);
        } else if (!time.length || json_member(item.value, "step").length) {
            steps++;
            steps_ns += ns;
        } else {
            refuse(read, item.value, "expected a stage's \"name\" or a \"step\" beside this duration");
        }
    }
    if (steps) {
        add_time(read->dumps, stage_named(read->dumps, MEAN_STEP), steps_ns / steps);
    }
}

static void read_total(dump_reader *read, json total) {
    if (total.length && *total.at != 'n') {
        add_total(read->dumps, stage_named(read->dumps, "forward"), milliseconds(read, total));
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
static void read_values(dump_reader *read, json by_stage, const char *suffix, json marks) {
    sink name = new_sink();
    for (json_cursor stage = json_members(by_stage); json_next(&stage);) {
        for (json_cursor value = json_members(stage.value); json_next(&value);) {
            double amount = 0;
            name.used = 0;
            json_put_text(&name, value.key);
            stagetimer_put_(&name, suffix);
            if (json_number(value.value, &amount)) {
                add_value(read->dumps, map_values(&read->dumps->stages, &stage.key, 1), text_of(&name),
                          amount, lists(marks, value.key));
            }
        }
    }
    release(name.data);
}

static void read_peak_memory(run_log *run, json object) {
    double amount = 0;
    if (json_number(json_member(object, "peak_memory_mb"), &amount)) {
        add_value(run, stage_named(run, "forward"), "peak_memory_mb", amount, false);
    }
}

static bool is_dump(json object) {
    const json stages = json_member(object, "stages");
    json_cursor first = json_enter((stages.length ? stages : json_member(object, "steps")).at);
    json_next(&first);
    return json_member(object, "total_duration_ms").length ||
           json_member(first.value, "duration_ms").length ||
           json_member(first.value, "execution_time_ms").length;
}

static outcome outcome_of(json dump) {
    const json stated = json_member(dump, "outcome");
    const json incomplete = json_member(dump, "incomplete");
    if (json_is(stated, "failed")) {
        return OUTCOME_FAILED;
    }
    if (json_is(stated, "cancelled") || json_is(stated, "unfinished")) {
        return OUTCOME_CANCELLED;
    }
    return json_starts(incomplete, 't') || json_is(incomplete, "true") ? OUTCOME_INCOMPLETE
                                                                       : OUTCOME_SUCCEEDED;
}

static void read_dump(dump_reader *read, json dump) {
    const json tag = json_member(dump, "tag");
    const json no_marks = {NULL, 0};
    read->dumps->tags_are_pipelines = json_member(dump, "outcome").length > 0;
    begin_request(read->dumps, map_values(&read->dumps->pipelines, &tag, 1), outcome_of(dump));
    for (json_cursor member = json_members(json_member(dump, "labels")); json_next(&member);) {
        add_label(read->dumps, member.key, member.value);
    }
    read_list(read, json_member(dump, "stages"));
    read_list(read, json_member(dump, "steps"));
    read_list(read, json_member(dump, "denoise_steps_ms"));
    read_total(read, json_member(dump, "total_duration_ms"));
    read_values(read, json_member(dump, "values"), "", json_member(dump, "marks"));
    read_values(read, json_member(dump, "rates"), "/s", no_marks);
    if (!json_member(dump, "values").length) { /* our own checkpoints only repeat those */
        read_values(read, json_member(dump, "memory_checkpoints"), "", no_marks);
    }
    read_peak_memory(read->dumps, dump);
}

/* A scenario of SGLang's checked-in baselines. Each is another workload, so each is a pipeline. */
static void read_scenario(dump_reader *read, json name, json scenario) {
    read->dumps->tags_are_pipelines = true;
    begin_request(read->dumps, map_values(&read->dumps->pipelines, &name, 1), OUTCOME_SUCCEEDED);
    for (json_cursor stage = json_members(json_member(scenario, "stages_ms")); json_next(&stage);) {
        add_time(read->dumps, map_values(&read->dumps->stages, &stage.key, 1),
                 milliseconds(read, stage.value));
    }
    read_list(read, json_member(scenario, "denoise_step_ms"));
    read_total(read, json_member(scenario, "expected_e2e_ms"));
}

/* A member of stage_durations is in seconds, unless its key ends in another unit. */
static bool duration_of(const json_cursor *member, int64_t *ns) {
    const char *end = member->key.at + member->key.length;
    const bool has_suffix = member->key.length > 5 && end[-4] == '_' && end[-2] == 's';
    const int prefix = has_suffix ? end[-3] : 0;
    return json_fixed(member->value,
                      prefix == 'm'   ? 6
                      : prefix == 'u' ? 3
                      : prefix == 'n' ? 0
                                      : 9,
                      ns) &&
           *ns >= 0;
}

/* "forward" or "Flux.forward", but not "Flux.transformer.forward". */
static bool is_whole_request(const char *stage) {
    const char *dot = strchr(stage, '.');
    return !strcmp(dot ? dot + 1 : stage, "forward");
}

/* Takes an object if all its values are times. Otherwise returns the first that is not. */
static json read_durations(run_log *run, json object) {
    int64_t ns = 0;
    for (json_cursor member = json_members(object); json_next(&member);) {
        if (*member.value.at != 'n' && !duration_of(&member, &ns)) {
            return member.value;
        }
    }
    begin_request(run, map_text(&run->pipelines, word_of("")), OUTCOME_SUCCEEDED);
    for (json_cursor member = json_members(object); json_next(&member);) {
        if (duration_of(&member, &ns) && !json_is(member.key, "peak_memory_mb")) {
            const uint32_t stage = map_values(&run->stages, &member.key, 1);
            (is_whole_request(map_key(&run->stages, stage)) ? add_total : add_time)(run, stage, (double)ns);
        }
    }
    read_peak_memory(run, object);
    return (json){NULL, 0};
}

static bool read_member(dump_reader *read, json object, const json_cursor *member) {
    if (json_starts(json_member(member->value, "stages_ms"), '{')) {
        read_scenario(read, member->key, member->value);
        return true;
    }
    const uint32_t before = read->durations->requests.count;
    const bool is_durations = json_is(member->key, "stage_durations");
    const bool found = dumps_read(read, member->value, is_durations);
    if (is_durations && read->durations->requests.count > before) {
        read_peak_memory(read->durations, object);
    }
    return found;
}

bool dumps_read(dump_reader *read, json value, bool alone) {
    const bool is_object = json_starts(value, '{');
    if (is_object && is_dump(value)) {
        read_dump(read, value);
        return true;
    }
    const json odd = is_object && alone ? read_durations(read->durations, value) : value;
    bool found = !odd.length;
    for (json_cursor item = json_enter(odd.length ? value.at : NULL); json_next(&item);) {
        found |= is_object ? read_member(read, value, &item) : dumps_read(read, item.value, alone);
    }
    if (is_object && alone && !found && !read->odd_at) {
        read->odd_at = odd.at;
    }
    return found;
}
