/* A file is any sequence of arrays of events, objects with "traceEvents", and bare events. The functions
 * that read a part of it return false if the file ends inside that part. */
#include "trace.h"

typedef struct {
    trace *trace;
    input *in;
    trace_handler *handler;
    void *user;
    bool is_trace;   /* whether anything so far showed that */
    unsigned arrays; /* of events, so far */
} reading;

trace *trace_open(source *file) {
    trace *reader = allocate(1, sizeof *reader);
    *reader = (trace){.in = input_open(file), .base_ns = -1, .rank = -1, .extras = new_sink()};
    return reader;
}

/* Deals with a byte that cannot be there. It returns only if that is the end of the file, or the start of
 * the zeros that a crash can leave in place of its last blocks. */
static bool stop_at(input *in, const char *at, const char *error) {
    const place where = input_place(in, at);
    const bool is_nul = !*at;
    for (in->at = at; !*in->at && (in->at < in->end || input_extend(in, in->at));) {
        in->at += in->at < in->end && !*in->at;
    }
    if (in->at < in->end) {
        in->file->on_flaw(in->file, FLAW_FATAL, where, is_nul ? "a NUL byte" : error);
    }
    return false;
}

static bool accept_scan(input *in, const json_scan *scan) {
    if (scan->depth > JSON_MAX_DEPTH) {
        fail("%s: %s", source_locate(in->file, input_place(in, scan->at)), scan->error);
    }
    if (scan->error) {
        return stop_at(in, scan->at, scan->error);
    }
    in->at = scan->at;
    return true;
}

static void report_flaw(input *in, const json_scan *scan) {
    if (scan->flaw) {
        input_flaw(in, FLAW_REPAIRED, scan->flaw_at, scan->flaw);
    }
}

static bool take(input *in, char expected) {
    const bool found = (*in->at > ' ' && *in->at < 127 ? *in->at : input_peek(in)) == expected;
    in->at += found;
    return found;
}

static json *field_for(trace_event *event, json key) {
    return json_is(key, "ts")     ? &event->ts
           : json_is(key, "ph")   ? &event->ph
           : json_is(key, "id")   ? &event->id
           : json_is(key, "pid")  ? &event->pid
           : json_is(key, "tid")  ? &event->tid
           : json_is(key, "dur")  ? &event->dur
           : json_is(key, "cat")  ? &event->cat
           : json_is(key, "id2")  ? &event->id2
           : json_is(key, "name") ? &event->name
           : json_is(key, "args") ? &event->args
                                  : NULL;
}

static void scan_event(input *in, trace_event *event, json_cursor *cursor) {
    static const trace_event blank;
    json_pair members[16];
    do {
        *event = blank;
        for (*cursor = json_enter(in->at); cursor->close && !cursor->scan.error;) {
            const size_t count = json_next_many(cursor, members, STAGETIMER_COUNT_(members));
            for (size_t i = 0; i < count; i++) {
                json *field = field_for(event, members[i].key);
                if (field && *members[i].value.at != 'n') { /* null is as good as absent */
                    *field = members[i].value;
                }
            }
        }
    } while (input_extend(in, cursor->scan.at));
    event->text = (json){in->at, (size_t)(cursor->scan.at - in->at)};
}

/* Whether the object at hand has "traceEvents", found without scanning those. */
static bool holds_events(input *in) {
    json_cursor cursor;
    do {
        for (cursor = json_enter(in->at); json_next_key(&cursor);) {
            if (json_is(cursor.key, "traceEvents")) {
                return true;
            }
            cursor.value = json_scan_value(&cursor.scan);
        }
    } while (input_extend(in, cursor.scan.at));
    return false;
}

static int64_t read_time(input *in, const char *key, json value, int decimals) {
    int64_t ns = 0;
    if (value.length && !json_fixed(value, decimals, &ns)) {
        input_flaw(in, FLAW_FATAL, value.at,
                   format("\"%s\" is %.*s, which is not a number of %sseconds within 95 years of zero", key,
                          (int)STAGETIMER_MIN_(value.length, 40), value.at, decimals ? "micro" : "nano"));
    }
    return ns;
}

static bool deliver(reading *read, trace_event *event, const json_cursor *cursor) {
    if (!accept_scan(read->in, &cursor->scan)) {
        return false;
    }
    if (read->is_trace && !cursor->value.at) { /* some writers end with {}, to use up the last comma */
        return true;
    }
    if (!read->is_trace && !event->ph.length) {
        input_flaw(read->in, FLAW_FATAL, event->text.at,
                   "not a Chrome trace: this object has neither \"traceEvents\" nor an event's \"ph\"");
    }
    if (read->trace->events == NONE - 1) {
        fail("%s has more than four billion events; split it", read->in->file->name);
    }
    event->phase = (char)(json_starts(event->ph, '"') && event->ph.length == 3 ? event->ph.at[1] : 0);
    event->start_ns = read_time(read->in, "ts", event->ts, 3);
    event->duration_ns = read_time(read->in, "dur", event->dur, 3);
    event->number = read->trace->events++;
    read->is_trace = true;
    read->handler(read->user, event);
    report_flaw(read->in, &cursor->scan);
    return true;
}

/* The format lets an array that is the whole file stay open. */
static bool read_array(reading *read, bool may_stay_open) {
    input *in = read->in;
    if (read->arrays++) {
        input_flaw(in, FLAW_REPAIRED, in->at, "a second trace starts here, and viewers read only the first");
    }
    in->at++;
    const uint32_t before = read->trace->events;
    bool separated = true;
    for (; !take(in, ']'); separated = take(in, ',')) {
        trace_event event;
        json_cursor cursor;
        if (may_stay_open && input_peek(in) == EOF && !in->file->is_cut) {
            input_flaw(in, FLAW_NOTE, in->at, "the array is never closed, so the file may be cut off");
            read->is_trace = true;
            return true;
        }
        if (!separated || *in->at != '{') {
            return stop_at(in, in->at,
                           separated ? "expected an event, which starts with '{'" : "expected ',' or ']'");
        }
        scan_event(in, &event, &cursor);
        if (!deliver(read, &event, &cursor)) {
            return false;
        }
    }
    if (separated && read->trace->events > before) {
        input_flaw(in, FLAW_REPAIRED, in->at - 1, "a comma before ']', which strict JSON parsers refuse");
    }
    read->is_trace = true;
    return true;
}

static void note_extra(trace *reader, const char *key, json value) {
    int64_t dropped = 0;
    if (!strcmp(key, "baseTimeNanoseconds")) {
        reader->base_ns = *value.at == 'n' ? -1 : read_time(&reader->in, key, value, 0);
        return;
    }
    if (!strcmp(key, "distributedInfo")) {
        json_fixed(json_member(value, "rank"), 0, &reader->rank);
    } else if (!strcmp(key, "stagetimer")) {
        const json device = json_member(value, "device");
        reader->device = json_starts(device, '"') ? json_text(device) : NULL;
        if (json_fixed(json_member(value, "dropped_events"), 0, &dropped) && dropped > 0) {
            input_flaw(&reader->in, FLAW_NOTE, value.at,
                       format("the profile's buffer was full, and it dropped %" PRId64 " events", dropped));
        }
    }
    json_put_string(&reader->extras, key);
    stagetimer_put_(&reader->extras, ":");
    json_put_value(&reader->extras, value, ",");
    stagetimer_put_(&reader->extras, ",");
}

static bool read_member(reading *read) {
    input *in = read->in;
    json_scan scan;
    if (input_peek(in) != '"') {
        return stop_at(in, in->at, "expected a key in double quotes");
    }
    json value = input_scan(in, &scan);
    if (!accept_scan(in, &scan)) {
        return false;
    }
    report_flaw(in, &scan);
    const char *key = json_text(value);
    if (!take(in, ':')) {
        return stop_at(in, in->at, "expected ':'");
    }
    const int first = input_peek(in);
    if (!strcmp(key, "traceEvents")) {
        return first == '[' ? read_array(read, false) : stop_at(in, in->at, "expected an array of events");
    }
    value = input_scan(in, &scan);
    if (!accept_scan(in, &scan) || (in->at == in->end && is_digit(in->at[-1]))) {
        return false; /* a number at the very end may have lost digits */
    }
    note_extra(read->trace, key, value);
    report_flaw(in, &scan);
    return true;
}

static bool read_object(reading *read) {
    input *in = read->in;
    trace_event event;
    json_cursor cursor;
    if (!holds_events(in)) {
        scan_event(in, &event, &cursor);
        if (!read->is_trace && !cursor.scan.error && event.ph.length) {
            input_flaw(in, FLAW_REPAIRED, in->at, "the events are not in an array, which viewers need");
        }
        return deliver(read, &event, &cursor);
    }
    in->at++;
    read->is_trace = true;
    do {
        if (!read_member(read)) {
            return false;
        }
    } while (take(in, ','));
    return take(in, '}') || stop_at(in, in->at, "expected ',' or '}'");
}

void trace_read(trace *reader, trace_handler *handler, void *user) {
    input *in = &reader->in;
    reading read = {reader, in, handler, user, false, 0};
    bool whole = true;
    for (int first; whole && (first = input_peek(in)) != EOF; take(in, ',')) {
        whole = first == '['   ? read_array(&read, true)
                : first == '{' ? read_object(&read)
                               : stop_at(in, in->at, "not a Chrome trace: expected '{' or '['");
    }
    if (!whole || in->file->is_cut) {
        input_flaw(in, read.is_trace ? FLAW_LOSS : FLAW_FATAL, in->end,
                   format("the %s is cut off here, after %" PRIu32 " whole event%s",
                          in->file->is_cut ? "gzip data" : "file", reader->events, plural(reader->events)));
    } else if (!read.is_trace) {
        input_flaw(in, FLAW_FATAL, in->end, "not a Chrome trace: the file is empty");
    }
}
