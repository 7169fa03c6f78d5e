#include "values.h"

typedef const char *gauge_namer(const trace_event *event, json key);

/* Counters of one name in two processes are two gauges, and the later one's name says whose it is. */
static void add_gauge(values *all, tracks *named, const trace_event *event, json key, double level,
                      gauge_namer *name_of) {
    const uint32_t number =
        map_values(&all->gauge_keys, (json[]){event->pid, event->name, event->id, key}, 4);
    if (number == all->gauge_numbers.count) {
        const char *name = format("%s%s", process_of_event(named, event)->rank, name_of(event, key));
        const bool is_taken = series_named(&all->gauges, name)->count > 0;
        const samples *list =
            series_named(&all->gauges, is_taken ? format("%s (pid %s)", name, json_text(event->pid)) : name);
        APPEND(all->gauge_numbers, (uint32_t)(list - all->gauges.lists.at));
    }
    APPEND(all->gauges.lists.at[all->gauge_numbers.at[number]], ((sample){level, event->start_ns}));
}

static const char *counter_name(const trace_event *event, json key) {
    const char *id = event->id.length ? format(" %s", json_text(event->id)) : "";
    const char *part = json_is(key, "value") ? "" : format(" %s", json_text(key));
    return format("%s%s%s", json_text(event->name), id, part);
}

static const char *allocator_name(const trace_event *event, json device) {
    (void)event;
    return *json_text(device) == '-' ? "allocated_bytes (host)"
                                     : format("allocated_bytes (device %s)", json_text(device));
}

static void add_sample(series *all, json name, int64_t ns, double amount) {
    char *text = json_text(name);
    samples *list = series_named(all, text);
    APPEND(*list, ((sample){amount, ns}));
    release(text);
}

void values_add(values *all, tracks *named, const trace_event *event) {
    double amount = 0;
    if (!event->ts.length || !has_phase(event, "CiI")) {
        return;
    }
    if (event->phase == 'C') {
        for (json_cursor member = json_members(event->args); json_next(&member);) {
            if (json_number(member.value, &amount)) {
                add_gauge(all, named, event, member.key, amount, counter_name);
            }
        }
    } else if (json_is(event->cat, "count")) {
        for (json_cursor member = json_members(json_member(event->args, "counts")); json_next(&member);) {
            if (json_number(member.value, &amount)) {
                add_sample(&all->counts, member.key, event->start_ns, amount);
            }
        }
    } else if (json_is(event->cat, "mark")) {
        add_sample(&all->marks, event->name, event->start_ns, 1);
    } else if (json_is(event->name, "[memory]") &&
               json_number(json_member(event->args, "Total Allocated"), &amount)) {
        /* PyTorch's profile_memory, in which the host is device -1. */
        add_gauge(all, named, event, json_member(event->args, "Device Id"), amount, allocator_name);
    }
}

static uint32_t finish_series(series *all, const trace *reader) {
    series sound = {0};
    uint32_t strays = 0;
    for (uint32_t i = 0; i < all->lists.count; i++) {
        samples *list = &all->lists.at[i];
        uint32_t kept = 0;
        for (uint32_t j = 0; j < list->count; j++) {
            if (!is_stray(&reader->times, list->at[j].at, list->at[j].at)) {
                list->at[kept++] = list->at[j];
            }
        }
        strays += list->count - kept;
        list->count = kept;
        if (kept) {
            samples_sort_by_time(list);
            *series_named(&sound, all->names.at[i]) = *list;
        }
    }
    *all = sound;
    return strays;
}

uint32_t values_finish(values *all, const trace *reader) {
    return finish_series(&all->gauges, reader) + finish_series(&all->marks, reader) +
           finish_series(&all->counts, reader);
}
