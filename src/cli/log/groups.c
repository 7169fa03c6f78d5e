#include "groups.h"

static void put_labels(sink *out, const run_log *run, const request_kind *kind, const char *keys) {
    for (const char *gap = ""; keys && *keys; gap = " ") {
        const stagetimer_word_ key = stagetimer_next_item_(&keys);
        const char *value = label_of(run, kind, key);
        stagetimer_put_(out, gap);
        stagetimer_put_bytes_(out, key.at, key.length);
        stagetimer_putf_(out, "=%s", value ? value : "(none)");
    }
}

request_groups group_requests(const run_log *run, const char *const *pipelines, const char *labels) {
    request_groups groups = {.run = run, .of_kind = allocate(run->kinds.count, sizeof(uint32_t))};
    map numbers = {0};
    sink key = new_sink();
    for (uint32_t i = 0; i < run->kinds.count; i++) {
        const char *pipeline = pipelines[run->kinds.at[i].pipeline];
        key.used = 0;
        put_labels(&key, run, &run->kinds.at[i], labels);
        stagetimer_put_bytes_(&key, "", 1);
        stagetimer_put_(&key, pipeline);
        groups.of_kind[i] = map_object(&numbers, key.data, key.used);
        if (groups.of_kind[i] == groups.list.count) {
            APPEND(groups.list,
                   ((request_group){.pipeline = pipeline, .labels = word_text(word_of(key.data))}));
        }
    }
    for (uint32_t i = 0; i < run->requests.count; i++) {
        count_outcome(groups.list.at[group_of(&groups, i)].outcomes, run, i);
    }
    return groups;
}

const char *const *pipeline_names(const run_log *run) {
    const char **names = allocate(map_count(&run->pipelines), sizeof *names);
    for (uint32_t i = 0; i < map_count(&run->pipelines); i++) {
        names[i] = run->tags_are_pipelines ? map_key(&run->pipelines, i) : "";
    }
    return names;
}

void forget_dealt(request_groups *groups) {
    for (uint32_t i = 0; i < groups->recipients.count; i++) {
        amounts *dealt = &groups->list.at[groups->recipients.at[i]].dealt;
        release(dealt->at);
        *dealt = (amounts){NULL, 0, 0};
    }
    groups->recipients.count = 0;
}

void deal_column(request_groups *groups, const column *figures, outcome how, uint32_t most) {
    forget_dealt(groups);
    for (figure_walk walk = {.of = figures}; next_figure(&walk);) {
        const uint32_t number = group_of(groups, walk.request);
        amounts *dealt = &groups->list.at[number].dealt;
        if (groups->run->requests.at[walk.request].outcome != how || dealt->count == most) {
            continue;
        }
        if (!dealt->count) {
            APPEND(groups->recipients, number);
        }
        APPEND(*dealt, walk.amount);
    }
    for (uint32_t i = 0; i < groups->recipients.count; i++) {
        amounts_sort(&groups->list.at[groups->recipients.at[i]].dealt);
    }
}

const char *group_name(const request_group *group) {
    return format("%s%s%s", group->pipeline, *group->pipeline && *group->labels ? " " : "", group->labels);
}

const char *label_keys(const run_log *run) {
    enum { MOST_KEYS = 16 };
    bool *is_listed = allocate(map_count(&run->label_texts), sizeof *is_listed);
    sink keys = new_sink();
    for (uint32_t i = 0, count = 0; i < run->labels.count && count < MOST_KEYS; i++) {
        const uint32_t key = run->labels.at[i].key;
        if (!is_listed[key]) {
            stagetimer_putf_(&keys, "%s%s", count++ ? ", " : "", map_key(&run->label_texts, key));
        }
        is_listed[key] = true;
    }
    return keys.used ? text_of(&keys) : NULL;
}

static bool has_label(const run_log *run, stagetimer_word_ key) {
    for (uint32_t i = 0; i < run->kinds.count; i++) {
        if (label_of(run, &run->kinds.at[i], key)) {
            return true;
        }
    }
    return false;
}

void require_labels(const run_log *run, const char *keys) {
    while (keys && *keys) {
        const stagetimer_word_ key = stagetimer_next_item_(&keys);
        if (!has_label(run, key)) {
            const char *known = label_keys(run);
            fail("no request in %s has the label '%s' for --by; its labels are: %s", run->name,
                 word_text(key), known ? known : "none");
        }
    }
}
