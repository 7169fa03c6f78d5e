#include "groups.h"

request_group *group_named(request_groups *groups, const char *name) {
    const uint32_t number = map_text(&groups->numbers, word_of(name));
    if (number == groups->list.count) {
        APPEND(groups->list, ((request_group){.name = word_text(word_of(name))}));
    }
    return &groups->list.at[number];
}

uint32_t requests_in(const uint32_t outcomes[OUTCOMES]) {
    uint32_t count = 0;
    for (int i = 0; i < OUTCOMES; i++) {
        count += outcomes[i];
    }
    return count;
}

static const char *group_name(sink *name, const run_log *run, const request *member,
                              const grouping_rule *rule) {
    name->used = 0;
    stagetimer_put_(
        name, rule->by_pipeline && run->tags_are_pipelines ? map_key(&run->pipelines, member->pipeline) : "");
    for (const char *keys = rule->labels; keys && *keys;) {
        const stagetimer_word_ key = stagetimer_next_item_(&keys);
        const char *value = label_of(run, member, key);
        stagetimer_put_(name, name->used ? " " : "");
        stagetimer_put_bytes_(name, key.at, key.length);
        stagetimer_putf_(name, "=%s", value ? value : "(none)");
    }
    return text_of(name);
}

static void place_requests(request_groups *groups, const run_log *run, const grouping_rule *rule) {
    sink name = new_sink();
    for (uint32_t i = 0; i < run->requests.count; i++) {
        const request *member = &run->requests.at[i];
        request_group *group = group_named(groups, group_name(&name, run, member, rule));
        groups->of_request[i] = (uint32_t)(group - groups->list.at);
        group->outcomes[member->outcome]++;
        if (member->outcome == OUTCOME_SUCCEEDED && member->total_ns >= 0) {
            samples_add(&group->totals, i, member->total_ns);
        }
    }
    release(name.data);
}

static void place_figures(request_groups *groups, const run_log *run, const grouping_rule *rule) {
    const uint32_t metric = find_metric(run, rule->metric);
    sink name = new_sink();
    for (uint32_t i = 0; i < run->figures.count; i++) {
        const figure *one = &run->figures.at[i];
        if (one->metric == metric) {
            name.used = 0;
            stagetimer_put_(&name,
                            rule->prefixes ? rule->prefixes[run->requests.at[one->request].pipeline] : "");
            stagetimer_put_(&name, map_key(&run->stages, one->stage));
            series *stages = &groups->list.at[groups->of_request[one->request]].stages;
            samples_add(series_named(stages, text_of(&name)), one->request, one->amount);
        }
    }
    release(name.data);
}

request_groups group_requests(const run_log *run, const grouping_rule *rule) {
    request_groups groups = {.of_request = allocate(run->requests.count, sizeof(uint32_t))};
    place_requests(&groups, run, rule);
    place_figures(&groups, run, rule);
    for (uint32_t i = 0; i < groups.list.count; i++) {
        request_group *group = &groups.list.at[i];
        samples_sort_by_amount(&group->totals);
        for (uint32_t stage = 0; stage < group->stages.lists.count; stage++) {
            samples_sort_by_amount(&group->stages.lists.at[stage]);
        }
    }
    return groups;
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
    for (uint32_t i = 0; i < run->requests.count; i++) {
        if (label_of(run, &run->requests.at[i], key)) {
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
