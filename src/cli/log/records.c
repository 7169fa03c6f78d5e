#include "records.h"
#include "durations.h"
#include "results.h"

record_finder new_record_finder(const char *file) {
    return (record_finder){.dumps.run = new_run(file, FORM_DUMP),
                           .results = new_run(file, FORM_RESULT),
                           .durations = new_run(file, FORM_DURATIONS),
                           .flat = new_run(file, FORM_FLAT)};
}

static bool report_dump(record_finder *finder) {
    if (finder->dumps.error) {
        finder->on_bad_record(finder->user, finder->dumps.error_at, finder->dumps.error);
    }
    finder->dumps.error = NULL;
    return true;
}

static bool report_time(const record_finder *finder, json bad) {
    if (bad.length) {
        finder->on_bad_record(finder->user, bad.at, "expected a number of 0 or more");
    }
    return true;
}

static bool find_in_member(record_finder *finder, json object, const json_cursor *member) {
    if (read_scenario(&finder->dumps, member->key, member->value)) {
        return report_dump(finder);
    }
    const uint32_t before = finder->durations->requests.count;
    const bool is_durations = json_is(member->key, "stage_durations");
    const bool found = find_records(finder, member->value, is_durations ? CALLED_DURATIONS : STANDS_INSIDE);
    if (is_durations && finder->durations->requests.count > before) {
        add_peak_memory(finder->durations, json_member(object, "peak_memory_mb"));
    }
    return found;
}

static bool find_in_object(record_finder *finder, json object, setting where) {
    json bad = {NULL, 0};
    bool found = false;
    if (read_dump(&finder->dumps, object)) {
        return report_dump(finder);
    }
    if (where == CALLED_DURATIONS || (where == STANDS_ALONE && is_stage_durations(object))) {
        return report_time(finder, read_stage_durations(finder->durations, object));
    }
    if (read_result(finder->results, object, &finder->results_seen, &bad)) {
        return report_time(finder, bad);
    }
    for (json_cursor member = json_members(object); json_next(&member);) {
        found |= find_in_member(finder, object, &member);
    }
    if (found || where != STANDS_ALONE) {
        return found;
    }
    const uint32_t before = finder->flat->requests.count;
    bad = read_flat_object(finder->flat, object, &finder->unknown_key);
    report_time(finder, bad);
    return bad.length || finder->flat->requests.count > before;
}

bool find_records(record_finder *finder, json value, setting where) {
    bool found = false;
    if (json_starts(value, '{')) {
        return find_in_object(finder, value, where);
    }
    for (json_cursor item = json_enter(value.at); json_next(&item);) {
        found |= find_records(finder, item.value, where);
    }
    return found;
}
