#include "tracks.h"

uint32_t tracks_number(tracks *all, const trace_event *event) {
    json values[4];
    const uint32_t number = map_values(&all->track_keys, values, track_of(event, values));
    if (number == all->tracks.count) {
        APPEND(all->tracks, ((track){NULL, NULL}));
    }
    return number;
}

static process *process_numbered(tracks *all, uint32_t number) {
    if (number == all->processes.count) {
        APPEND(all->processes, ((process){.rank = ""}));
    }
    return &all->processes.at[number];
}

process *process_of_event(tracks *all, const trace_event *event) {
    return process_numbered(all, map_values(&all->pids, &event->pid, 1));
}

/* A track's key is its pid and then its tid, each ended by NUL. */
static const char *pid_of(const tracks *all, uint32_t number) {
    return map_key(&all->track_keys, number);
}

static const char *thread_name_of(const tracks *all, uint32_t number) {
    const char *pid = pid_of(all, number);
    return all->tracks.at[number].name ? all->tracks.at[number].name : pid + strlen(pid) + 1;
}

process *process_of_track(tracks *all, uint32_t number) {
    return process_numbered(all, map_text(&all->pids, word_of(pid_of(all, number))));
}

uint32_t process_number(tracks *all, uint32_t number) {
    const process *owner = process_of_track(all, number);
    return (uint32_t)(owner - all->processes.at);
}

/* What `merge` puts before a process's name, once each time. */
static size_t rank_prefix_length(const char *name) {
    const char *at = name;
    while (starts_with(at, "rank ") && starts_with(at + 5 + strspn(at + 5, "0123456789"), ": ")) {
        at = strchr(at, ':') + 2;
    }
    return (size_t)(at - name);
}

void tracks_describe(tracks *all, const trace_event *event) {
    if (json_is(event->name, "thread_name")) {
        const uint32_t number = tracks_number(all, event);
        all->tracks.at[number].name = json_text(json_member(event->args, "name"));
    } else if (json_is(event->name, "process_labels")) {
        process_of_event(all, event)->label = json_text(json_member(event->args, "labels"));
    } else if (json_is(event->name, "process_name")) {
        const char *name = json_text(json_member(event->args, "name"));
        process *named = process_of_event(all, event);
        named->rank = word_text((stagetimer_word_){name, rank_prefix_length(name)});
        named->name = name + strlen(named->rank);
        all->is_rocprofs = all->is_rocprofs || stagetimer_matches_(word_of("CPU * API"), named->name);
    }
}

const producer_rule *track_rule(tracks *all, uint32_t number) {
    process *owner = process_of_track(all, number);
    if (!owner->is_judged) {
        owner->is_judged = true;
        const char *name = owner->name ? owner->name : pid_of(all, number);
        owner->rule = all->is_rocprofs ? rule_for(BY_ROCPROF_PROCESS, name) : NULL;
        owner->rule = owner->rule ? owner->rule : rule_for(BY_PROCESS, name);
        owner->rule = owner->rule || !owner->label ? owner->rule : rule_for(BY_LABEL, owner->label);
    }
    const bool is_understood = owner->rule && owner->rule->kind != SLICE_UNKNOWN;
    const producer_rule *rule = is_understood ? NULL : rule_for(BY_THREAD, thread_name_of(all, number));
    return rule ? rule : owner->rule;
}

const char *track_title(tracks *all, uint32_t number) {
    const process *owner = process_of_track(all, number);
    return format("%s%s / %s", owner->rank, owner->name ? owner->name : pid_of(all, number),
                  thread_name_of(all, number));
}
