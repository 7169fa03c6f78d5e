/* A file is any sequence of arrays of events, objects with "traceEvents", and bare events. The functions
 * that read a part of it return false if the file ends inside that part. */
#include "trace.h"

#define EVENTS_KEY "\"traceEvents\""

typedef struct {
    trace *trace;
    input *in;
    trace_handler *handler;
    void *user;
    bool is_trace; /* whether anything so far showed that */
    sink message;
    unsigned arrays; /* of events, so far */
} reading;

trace *trace_open(input in) {
    trace *reader = allocate(1, sizeof *reader);
    *reader = (trace){.in = in, .base_ns = -1, .rank = -1, .extras = new_sink()};
    return reader;
}

/* Moves past NUL bytes, and returns whether anything follows them. */
static bool skip_zeros(input *in) {
    while (!*in->at && (in->at < in->end || input_extend(in, in->at))) {
        in->at += in->at < in->end && !*in->at;
    }
    return in->at < in->end;
}

/* Deals with a byte that cannot be there. It returns only if that is the end of the file, or the start of
 * the zeros that a crash can leave in place of its last blocks. */
static bool stop_at(input *in, const char *at, const char *error) {
    const place where = input_place(in, at);
    const bool is_nul = !*at;
    in->at = at;
    if (skip_zeros(in)) {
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

/* Moves past something broken: to where its brackets close, to the comma or the bracket that follows it, or
 * to the next line that starts with a brace. A string ends with its line. It stops at a NUL. */
static void skip_broken(input *in) {
    uint64_t depth = 0;
    bool in_string = false;
    for (;;) {
        if (input_extend(in, in->at + 1)) {
            continue;
        }
        const char byte = *in->at;
        if (!byte || (!depth && !in_string && strchr(",]", byte))) {
            return;
        }
        in->at += in_string && byte == '\\' && (in->at[1] == '"' || in->at[1] == '\\') ? 2 : 1;
        in_string = byte != '\n' && in_string != (byte == '"');
        depth += !in_string && (byte == '{' || byte == '[');
        const bool closes = !in_string && depth && (byte == '}' || byte == ']') && !--depth;
        if (closes || (*in->at == '{' && (byte == '\n' || (!depth && !in_string)))) {
            return;
        }
    }
}

/* Reports a loss. The message is built in place, since a file may have millions. */
static void leave_out(reading *read, const char *at, const char *why, const char *what) {
    read->message.used = 0;
    stagetimer_putf_(&read->message, "%s; leaving out %s", why, what);
    input_place(read->in, STAGETIMER_MIN_(at, read->in->at));
    input lookahead = *read->in; /* reading may go on before `at` */
    input_flaw(&lookahead, FLAW_LOSS, at, text_of(&read->message));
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
                if (field && !json_is_absent(members[i].value)) {
                    *field = members[i].value;
                }
            }
        }
    } while (input_extend(in, cursor->scan.at));
    event->text = (json){in->at, (size_t)(cursor->scan.at - in->at)};
}

/* Which of "traceEvents" and "ph" the object at `offset` from here has first, found without scanning the
 * events. 0 for neither, and -1 if it is broken before either. */
static int telling_key(input *in, size_t offset) {
    json_cursor cursor;
    do {
        for (cursor = json_enter(in->at + offset); json_next_key(&cursor);) {
            if (json_is(cursor.key, "traceEvents") || json_is(cursor.key, "ph")) {
                return cursor.key.at[1];
            }
            cursor.value = json_scan_value(&cursor.scan);
        }
    } while (input_extend(in, cursor.scan.at));
    return cursor.scan.error ? -1 : 0;
}

/* For text that starts with something broken: whether there seem to be events further on. */
static bool events_follow(const input *in) {
    return strstr(in->at, "\"ph\"") != NULL;
}

bool trace_is_next(input *in) {
    const int first = input_peek(in);
    size_t offset = 0;
    do {
        offset = first == '[' ? 1 + strspn(in->at + 1, " \t\r\n") : 0;
    } while (input_extend(in, in->at + offset));
    if (in->at + offset == in->end || (first == '[' && in->at[offset] == ']')) {
        return true;
    }
    const int key = in->at[offset] == '{' ? telling_key(in, offset) : -1;
    if (first != '[' && first != '{') { /* a trace after other text: its reader says what is wrong */
        return strstr(in->at, EVENTS_KEY) || strstr(in->at, "{\"ph\"");
    }
    return key > 0 || ((key < 0 || first == '[') && events_follow(in));
}

static bool read_time(reading *read, const char *key, json value, int decimals, int64_t *ns) {
    if (!value.length || json_fixed(value, decimals, ns)) {
        return true;
    }
    char why[160];
    sink text = stagetimer_buffer_text_(why, sizeof why);
    stagetimer_putf_(&text, "\"%s\" is ", key);
    stagetimer_put_bytes_(&text, value.at, STAGETIMER_MIN_(value.length, 40));
    stagetimer_putf_(&text, ", which is not a number of %sseconds within 95 years of zero",
                     decimals ? "micro" : "nano");
    leave_out(read, value.at, text_of(&text), decimals ? "the event" : "the trace's origin");
    return false;
}

/* Whether a scan met broken JSON, rather than the file's end or a limit. */
static bool is_broken(const json_scan *scan) {
    return scan->error && *scan->at && scan->depth <= JSON_MAX_DEPTH;
}

static bool deliver(reading *read, trace_event *event, const json_cursor *cursor) {
    const json_scan *scan = &cursor->scan;
    read->is_trace = read->is_trace || ((read->arrays || is_broken(scan)) && events_follow(read->in));
    if (is_broken(scan) && read->is_trace) {
        leave_out(read, scan->at, scan->error, "the event");
        skip_broken(read->in);
        return true;
    }
    if (!accept_scan(read->in, scan)) {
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
    read->is_trace = true;
    if (!read_time(read, "ts", event->ts, 3, &event->start_ns) ||
        !read_time(read, "dur", event->dur, 3, &event->duration_ns)) {
        return true;
    }
    event->phase = (char)(json_starts(event->ph, '"') && event->ph.length == 3 ? event->ph.at[1] : 0);
    event->number = read->trace->events++;
    if (event->ts.length && event->phase != 'M') {
        strays_note(&read->trace->times, event->start_ns);
    }
    read->handler(read->user, event);
    if (!event->phase) {
        input_flaw(read->in, FLAW_LOSS, event->text.at,
                   "an event without a one-letter \"ph\", which is neither drawn nor counted");
    }
    report_flaw(read->in, scan);
    return true;
}

/* Moves past what stands in an event's place. */
static bool skip_non_event(reading *read) {
    static const char why[] = "expected an event, which starts with '{'";
    input *in = read->in;
    if (!*in->at) {
        const place where = input_place(in, in->at);
        const bool goes_on = skip_zeros(in);
        if (goes_on) {
            in->file->on_flaw(in->file, FLAW_LOSS, where, "NUL bytes, in place of events that may be lost");
        }
        return goes_on;
    }
    if (!read->is_trace && !events_follow(in)) {
        return stop_at(in, in->at, why);
    }
    leave_out(read, in->at, why, "what is here");
    skip_broken(in);
    return true;
}

/* The format lets an array that is the whole file stay open. */
static bool read_array(reading *read, bool may_stay_open) {
    input *in = read->in;
    if (read->arrays++) {
        input_flaw(in, FLAW_FORM, in->at, "a second trace starts here, and viewers read only the first");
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
        if (*in->at != '{') {
            if (!skip_non_event(read)) {
                return false;
            }
            continue;
        }
        if (!separated) {
            input_flaw(in, FLAW_FORM, in->at, "no comma before this event, which strict JSON parsers refuse");
        }
        scan_event(in, &event, &cursor);
        if (!deliver(read, &event, &cursor)) {
            return false;
        }
    }
    if (separated && read->trace->events > before) {
        input_flaw(in, FLAW_FORM, in->at - 1, "a comma before ']', which strict JSON parsers refuse");
    }
    read->is_trace = true;
    return true;
}

static void note_extra(reading *read, const char *key, json value) {
    trace *reader = read->trace;
    if (!strcmp(key, "baseTimeNanoseconds")) {
        if (!json_is_absent(value)) {
            read_time(read, key, value, 0, &reader->base_ns);
        }
        return;
    }
    if (!strcmp(key, "distributedInfo")) {
        json_fixed(json_member(value, "rank"), 0, &reader->rank);
    } else if (!strcmp(key, "stagetimer")) {
        const json device = json_member(value, "device");
        reader->device = json_starts(device, '"') ? json_text(device) : NULL;
        reader->is_ours = true;
        if (json_fixed(json_member(value, "dropped_events"), 0, &reader->dropped_events) &&
            reader->dropped_events > 0) {
            input_flaw(&reader->in, FLAW_NOTE, value.at,
                       format("the profile's buffer was full, and it dropped %jd events; totals from this "
                              "trace are lower than those in the profile's own tables",
                              reader->dropped_events));
        }
    }
    stagetimer_putf_(&reader->extras, "\"%s<json>\":", key);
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
    if (is_broken(&scan)) {
        leave_out(read, scan.at, scan.error, "this key");
        skip_broken(in);
        return true;
    }
    if (!accept_scan(in, &scan) || (in->at == in->end && is_digit(in->at[-1]))) {
        return false; /* a number at the very end may have lost digits */
    }
    note_extra(read, key, value);
    report_flaw(in, &scan);
    return true;
}

/* After a value that ran on too far, as "C:\logs\" does: finds the events, if they are still to come. */
static bool skip_to_events(reading *read) {
    input *in = read->in;
    const char *from =
        in->at - (in->at > in->window); /* the value may have ended with the key's first quote */
    const char *key = read->arrays || *in->at == '}' ? NULL : strstr(from, EVENTS_KEY);
    if (key) {
        leave_out(read, in->at, "expected ',' or '}'", "the keys from here to the events");
        in->at = key;
    }
    return key != NULL;
}

static bool read_object(reading *read) {
    input *in = read->in;
    trace_event event;
    json_cursor cursor;
    const int key = telling_key(in, 0);
    if (key != 't' && (key >= 0 || read->is_trace || !strstr(in->at, EVENTS_KEY))) {
        scan_event(in, &event, &cursor);
        if (!read->is_trace && !cursor.scan.error && event.ph.length) {
            input_flaw(in, FLAW_FORM, in->at, "the events are not in an array, which viewers need");
        }
        return deliver(read, &event, &cursor);
    }
    in->at++;
    read->is_trace = true;
    do {
        if (!read_member(read)) {
            return false;
        }
        if (!take(in, ',') && !skip_to_events(read)) {
            break;
        }
        if (input_peek(in) == '}') {
            input_flaw(in, FLAW_FORM, in->at, "a comma before '}', which strict JSON parsers refuse");
        }
    } while (*in->at != '}');
    return take(in, '}') || stop_at(in, in->at, "expected ',' or '}'");
}

void trace_read(trace *reader, trace_handler *handler, void *user) {
    input *in = &reader->in;
    reading read = {.trace = reader, .in = in, .handler = handler, .user = user, .message = new_sink()};
    bool whole = true;
    for (int first; whole && (first = input_peek(in)) != EOF; take(in, ',')) {
        if (first == '[' || first == '{') {
            whole = first == '[' ? read_array(&read, true) : read_object(&read);
        } else if (first && read.is_trace) {
            leave_out(&read, in->at, "expected '{' or '['", "what is here");
            in->at += first == ']';
            skip_broken(in);
        } else {
            whole = stop_at(in, in->at, "not a Chrome trace: expected '{' or '['");
        }
    }
    if (!whole || in->file->is_cut) {
        input_flaw(in, read.is_trace ? FLAW_LOSS : FLAW_FATAL, in->end,
                   format("the %s is cut off here, after %u whole event%s",
                          in->file->is_cut ? "gzip data" : "file", reader->events, plural(reader->events)));
    } else if (!read.is_trace) {
        input_flaw(in, FLAW_FATAL, in->end, "the file is empty");
    }
    source_sum_up(in->file);
    strays_finish(&reader->times, reader->is_ours);
}
