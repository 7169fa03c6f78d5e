#include "durations.h"
#include "dumps.h"

enum { NO_UNIT = -1, SECONDS = 9 };

static bool key_ends_with(json key, const char *suffix) {
    const size_t length = strlen(suffix);
    return key.length > length + 2 && !memcmp(key.at + key.length - 1 - length, suffix, length);
}

static bool key_has(json key, const char *text) {
    for (size_t at = 0, length = strlen(text); at + length <= key.length; at++) {
        if (key.at[at] == *text && !memcmp(key.at + at, text, length)) {
            return true;
        }
    }
    return false;
}

/* The power of ten that turns the key's unit into nanoseconds, or NO_UNIT. In stage_durations the keys are
 * names that users chose, such as "contactUs", so only vllm-omni's own spellings count there. */
static int decimals_of(json key, bool in_stage_durations) {
    enum { VLLM_OMNIS = 3 };
    static const struct {
        const char *suffix;
        int decimals;
    } units[] = {{"_ms", 6},
                 {"_us", 3},
                 {"_ns", 0},
                 {"Ms", 6},
                 {"Us", 3},
                 {"Ns", 0},
                 {"(ms)", 6},
                 {"(us)", 3},
                 {"(ns)", 0},
                 {"(s)", SECONDS},
                 {"_s", SECONDS},
                 {"_sec", SECONDS},
                 {"_seconds", SECONDS},
                 {"Seconds", SECONDS}};
    for (size_t i = 0; i < (in_stage_durations ? (size_t)VLLM_OMNIS : STAGETIMER_COUNT_(units)); i++) {
        if (key_ends_with(key, units[i].suffix)) {
            return units[i].decimals;
        }
    }
    return NO_UNIT;
}

bool stage_duration_of(const json_cursor *member, int64_t *ns) {
    const int decimals = decimals_of(member->key, true);
    return json_fixed(member->value, decimals == NO_UNIT ? SECONDS : decimals, ns) && *ns >= 0;
}

static bool is_in_seconds(json key) {
    return decimals_of(key, true) == NO_UNIT && !json_is(key, "peak_memory_mb");
}

/* The length of the pipeline's name, with the quote before it and the dot after it, if all the members in
 * seconds start with the same one. Otherwise 0. */
static size_t shared_prefix_length(json object) {
    json first = {NULL, 0};
    size_t length = 0;
    for (json_cursor member = json_members(object); json_next(&member);) {
        if (!is_in_seconds(member.key)) {
            continue;
        }
        length = first.at ? STAGETIMER_MIN_(length, member.key.length) : member.key.length;
        first = first.at ? first : member.key;
        while (length && (first.at[length - 1] != '.' || memcmp(first.at, member.key.at, length) != 0)) {
            length--;
        }
    }
    return length;
}

/* "Flux.forward", but not "Flux.transformer.forward" or, beside "diffuse", "text_encoder.forward". */
static bool is_pipelines_forward(json key, size_t prefix_length) {
    return key_ends_with(key, "Pipeline.forward") ||
           (key_ends_with(key, ".forward") && key.length == prefix_length + strlen("forward\""));
}

/* As stagetimer_format_json writes a time. */
static bool has_six_decimals(json value) {
    return value.length > 7 && value.at[value.length - 7] == '.';
}

bool is_stage_durations(json object) {
    const size_t prefix_length = shared_prefix_length(object);
    bool is_ours = prefix_length > 0;
    for (json_cursor member = json_members(object); json_next(&member);) {
        const bool is_vllm_omnis = key_has(member.key, "Pipeline.") || json_is(member.key, "diffuse") ||
                                   json_is(member.key, "vae.decode");
        const bool is_container = *member.value.at == '{' || *member.value.at == '[';
        if (!is_container && (is_vllm_omnis || is_pipelines_forward(member.key, prefix_length))) {
            return true;
        }
        is_ours = is_ours && has_six_decimals(member.value);
    }
    return is_ours;
}

json read_stage_durations(run_log *run, json object) {
    const size_t prefix_length = shared_prefix_length(object);
    int64_t ns = 0;
    for (json_cursor member = json_members(object); json_next(&member);) {
        if (!json_is_absent(member.value) && !stage_duration_of(&member, &ns)) {
            return member.value;
        }
    }
    begin_plain_request(run);
    for (json_cursor member = json_members(object); json_next(&member);) {
        if (json_is(member.key, "peak_memory_mb")) {
            add_peak_memory(run, member.value);
        } else if (stage_duration_of(&member, &ns)) {
            add_time(run, map_values(&run->stages, &member.key, 1), (double)ns,
                     is_pipelines_forward(member.key, prefix_length));
        }
    }
    return (json){NULL, 0};
}

/* The unit of a length of time. A moment such as "startEnqMs" and a rate such as "tokens_per_s" have none. */
static int decimals_of_duration(json key) {
    static const char *const others[] = {"\"start", "\"end", "imestamp", "_start_",
                                         "_end_",   "_at_",  "_per_s"};
    for (size_t i = 0; i < STAGETIMER_COUNT_(others); i++) {
        if (key_has(key, others[i]) && !key_has(key, "end_to_end")) {
            return NO_UNIT;
        }
    }
    return decimals_of(key, false);
}

static bool is_flat(json object) {
    for (json_cursor member = json_members(object); json_next(&member);) {
        double number = 0;
        if (decimals_of(member.key, false) != NO_UNIT && *member.value.at == '"') {
            continue; /* a bad time is for the caller to report */
        }
        if (strchr("{[tf", *member.value.at) ||
            (*member.value.at == '"' && !json_number(member.value, &number))) {
            return false;
        }
    }
    return true;
}

json read_flat_object(run_log *run, json object, json *unknown) {
    bool has_time = false;
    int64_t ns = 0;
    for (json_cursor member = json_enter(is_flat(object) ? object.at : NULL); json_next(&member);) {
        const int decimals = decimals_of_duration(member.key);
        if (decimals == NO_UNIT) {
            *unknown = unknown->length ? *unknown : member.key;
        } else if (json_fixed(member.value, decimals, &ns) && ns >= 0) {
            has_time = true;
        } else if (!json_is_absent(member.value)) {
            return member.value;
        }
    }
    if (has_time) {
        begin_plain_request(run);
    }
    for (json_cursor member = json_enter(has_time ? object.at : NULL); json_next(&member);) {
        const int decimals = decimals_of_duration(member.key);
        if (decimals != NO_UNIT && json_fixed(member.value, decimals, &ns)) {
            add_time(run, map_values(&run->stages, &member.key, 1), (double)ns, false);
        }
    }
    return (json){NULL, 0};
}
