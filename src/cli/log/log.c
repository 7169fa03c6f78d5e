#include "log.h"
#include "records.h"
#include "stage_lines.h"

typedef struct {
    input in;
    record_finder records;
    stage_lines took, console;
    sink line;
    bool is_in_line;         /* values point into `line`, not into the window */
    const char *unknown_key; /* the first of a number without a unit */
    place unknown_key_at;
    const char *json_error; /* the first, which matters unless the file turns out to be a log of lines */
    place json_error_at;
    uint32_t broken_values;
    bool has_broken_dump; /* whose pieces must not pass for flat objects */
} reading;

static place place_of(reading *read, const char *at) {
    input_place(&read->in, read->in.at);
    input lookahead = read->in; /* the text before `at` may still be read as a line */
    return input_place(&lookahead, read->is_in_line ? read->in.at : at);
}

static void leave_out_record(void *user, const char *at, const char *why) {
    reading *read = user;
    char *message = format("%s; leaving out this record", why);
    read->in.file->on_flaw(read->in.file, FLAW_LOSS, place_of(read, at), message);
    release(message);
}

static bool read_value(reading *read, json value, setting where) {
    read->records.unknown_key.length = 0;
    const bool found = find_records(&read->records, value, where);
    if (read->records.unknown_key.length && !read->unknown_key) {
        read->unknown_key = json_text(read->records.unknown_key);
        read->unknown_key_at = place_of(read, read->records.unknown_key.at);
    }
    return found;
}

/* The first byte before `end` that a plain copy cannot take, or `end`. */
static const char *end_of_plain(const char *at, const char *end) {
    static const char special[] = "\033\\\xc2"; /* and NUL */
    for (size_t i = 0; i < sizeof special; i++) {
        const char *found = memchr(at, special[i], (size_t)(end - at));
        end = found ? found : end;
    }
    return end;
}

/* Copies a line without its NUL bytes and colour codes, also where JSON has escaped those. A no-break space,
 * as in text that was pasted from a page, becomes a space. */
static const char *plain_line(sink *line, const char *at, const char *end) {
    line->used = 0;
    while (at < end) {
        const char *plain_end = end_of_plain(at, STAGETIMER_MIN_(end - at, 256) + at);
        stagetimer_put_bytes_(line, at, (size_t)(plain_end - at));
        if (plain_end > at) {
            at = plain_end;
            continue;
        }
        const size_t escape = starts_with(at, "\033[") ? 2 : starts_with(at, "\\u001b[") ? 7 : 0;
        if (escape) {
            at += escape + strspn(at + escape, "0123456789;?") + 1;
        } else if (starts_with(at, "\xc2\xa0")) {
            stagetimer_put_(line, " ");
            at += 2;
        } else {
            stagetimer_put_bytes_(line, at, *at != '\0');
            at++;
        }
    }
    stagetimer_put_bytes_(line, "\0\0\0\0\0\0\0\0", JSON_PADDING);
    return text_of(line);
}

static void read_json_in_line(reading *read, const char *line) {
    json_scan scan = {.at = strstr(line, "{\"")};
    if (!scan.at) {
        return;
    }
    const json value = json_scan_value(&scan);
    const char *heading = strstr(line, "urations"); /* in whatever case and punctuation */
    const bool is_headed = heading && heading < value.at;
    if (!scan.error) {
        read_value(read, value,
                   is_headed          ? CALLED_DURATIONS
                   : value.at == line ? STANDS_ALONE
                                      : STANDS_INSIDE);
    } else if (is_headed || (value.at != line && strstr(value.at, "\"total_duration_ms\""))) {
        input_flaw(&read->in, FLAW_LOSS, read->in.at, "leaving out a request whose JSON is broken");
    }
}

/* Text up to `end` may hold a stage's time, a dump, or the X-Stage-Durations header. */
static void read_text(reading *read, const char *end) {
    const char *line = plain_line(&read->line, read->in.at, end);
    read->is_in_line = true;
    line_kind kind = add_took_line(&read->took, line);
    kind = kind == LINE_OTHER ? add_console_line(&read->console, line) : kind;
    if (kind == LINE_WITHOUT_TIME) {
        input_flaw(&read->in, FLAW_LOSS, read->in.at,
                   "expected a stage's time in seconds, like 0.048s; leaving out its request");
    } else if (kind == LINE_OTHER) {
        read_json_in_line(read, line);
    }
    read->is_in_line = false;
    read->in.at = end;
}

static const char *end_of_line(input *in) {
    const char *end;
    do {
        for (end = in->at; end < in->end && *end != '\n' && *end != '\r';) {
            end += 1 + strcspn(end + 1, "\n\r");
        }
    } while (input_extend(in, end));
    return end;
}

/* A broken record may share its line with whole ones: in an array, or where a crash tore it. The next record
 * starts with the same key, and is no later than the line's end. */
static const char *end_of_broken_record(input *in) {
    const char *end = end_of_line(in);
    const size_t quote = 1 + strspn(in->at + 1, " \t");
    const size_t opening = in->at[quote] == '"' ? quote + 2 + strcspn(in->at + quote + 1, "\"\r\n") : 0;
    for (const char *next = in->at + 1; opening && next + opening <= end; next++) {
        if (*next == '{' && !memcmp(next, in->at, opening)) {
            return next;
        }
    }
    return end;
}

static void note_broken(reading *read, const json_scan *scan) {
    const char next = read->in.at[1 + strspn(read->in.at + 1, " \t\r\n")];
    if (next == '"' && !read->broken_values++) {
        read->json_error = scan->error;
        read->json_error_at = place_of(read, scan->at);
        read->has_broken_dump =
            strstr(read->in.at, "\"total_duration_ms\"") || strstr(read->in.at, "\"steps\"");
    }
}

/* A string that runs over lines is a line of a log that lost its end, and must not swallow the rest. */
static void stop_at_torn_string(json_scan *scan, const char *at) {
    for (bool in_string = false; at < scan->at; at++) {
        if (in_string && (*at == '\n' || *at == '\r')) {
            scan->at = at;
            scan->error = "a line ends inside a string";
        }
        in_string = in_string != (*at == '"');
        at += *at == '\\' && (at[1] == '"' || at[1] == '\\');
    }
}

/* Reads the object at hand, which may run over many lines. */
static void read_object(reading *read) {
    input *in = &read->in;
    json_scan scan;
    const json value = input_scan(in, &scan);
    if (scan.flaw) {
        stop_at_torn_string(&scan, value.at);
    }
    if (!scan.error && (read_value(read, value, STANDS_ALONE) || memchr(value.at, '\n', value.length))) {
        in->at = scan.at;
    } else if (!scan.error) { /* a container's log wraps each line in JSON */
        read_text(read, scan.at);
    } else if (scan.at == in->end && end_of_broken_record(in) == in->end) {
        input_flaw(in, FLAW_LOSS, in->at = in->end, "the file is cut off here; leaving out the last request");
    } else {
        note_broken(read, &scan);
        read_text(read, end_of_broken_record(in));
    }
}

/* An array's objects are read one by one, so that a broken one spares the rest. This moves past the brackets
 * and commas before an object, and returns whether there were any. */
static bool skip_to_object(input *in) {
    enum { FARTHEST = 256 };
    size_t length = 0;
    do {
        for (length = 0; length < FARTHEST && in->at[length] && strchr("[], \t\r\n", in->at[length]);) {
            length++;
        }
    } while (input_extend(in, in->at + length));
    const bool found = in->at[length] == '{';
    in->at += found ? length : 0;
    return found;
}

static NORETURN void refuse_file(const reading *read) {
    const source *file = read->in.file;
    if (read->broken_values) {
        fail("%s: %s", source_locate(file, read->json_error_at), read->json_error);
    }
    if (file->warned[FLAW_LOSS]) {
        fail("%s has no record that is whole and sound; see the warning%s above", file->name,
             plural(file->warned[FLAW_LOSS]));
    }
    if (read->unknown_key) {
        fail("%s: \"%s\" has no unit of time, and nothing shows that this object is stage_durations; end its "
             "keys in _s or _ms, or put an object of seconds under the key \"stage_durations\"",
             source_locate(file, read->unknown_key_at), read->unknown_key);
    }
    fail("%s has no stage times: expected a Chrome trace, performance dumps, a benchmark's result, "
         "stage_durations, or lines like \"" TOOK_MARKER " Pipeline.decode took 0.048213s\"",
         file->name);
}

/* A file may tell of its requests in several forms, of which the fullest is taken. */
static run_log *best_form(reading *read) {
    const record_finder *found = &read->records;
    stage_lines *lines = read->took.lines.count ? &read->took : &read->console;
    if (found->dumps.run->requests.count) {
        return found->dumps.run;
    }
    if (found->results->requests.count) {
        return found->results;
    }
    if (lines->lines.count) {
        stage_lines_finish(lines);
        return lines->run;
    }
    if (found->durations->columns.count) {
        return found->durations;
    }
    if (!found->flat->requests.count || read->has_broken_dump) {
        refuse_file(read);
    }
    return found->flat;
}

static void warn_of_losses(const reading *read, const run_log *run) {
    source *file = read->in.file;
    if (read->broken_values && run->form != FORM_TOOK && run->form != FORM_CONSOLE) {
        file->on_flaw(file, FLAW_LOSS, read->json_error_at,
                      format("%s; leaving out %u record%s of broken JSON, from here on", read->json_error,
                             read->broken_values, plural(read->broken_values)));
    }
    if (read->unknown_key && (run->form == FORM_FLAT || run->form == FORM_DURATIONS)) {
        file->on_flaw(file, FLAW_LOSS, read->unknown_key_at,
                      format("leaving out \"%s\", and any other number that is not a duration with its unit",
                             read->unknown_key));
    }
    source_sum_up(file);
}

static void warn_of_outcomes(const run_log *run) {
    uint32_t counts[OUTCOMES] = {0};
    for (uint32_t i = 0; i < run->requests.count; i++) {
        count_outcome(counts, run, i);
    }
    const uint32_t unsuccessful = counts[OUTCOME_FAILED] + counts[OUTCOME_CANCELLED];
    if (unsuccessful) {
        warn("%s: leaving out %u failed or cancelled request%s from the times", run->name, unsuccessful,
             plural(unsuccessful));
    }
    if (counts[OUTCOME_INCOMPLETE]) {
        warn("%s: leaving out %u incomplete request%s, of which some time is missing", run->name,
             counts[OUTCOME_INCOMPLETE], plural(counts[OUTCOME_INCOMPLETE]));
    }
}

run_log *log_read(input in) {
    reading read = {.in = in,
                    .records = new_record_finder(in.file->name),
                    .took = new_stage_lines(in.file->name, FORM_TOOK),
                    .console = new_stage_lines(in.file->name, FORM_CONSOLE),
                    .line = new_sink()};
    read.records.on_bad_record = leave_out_record;
    read.records.user = &read;
    for (int first; (first = input_peek(&read.in)) != EOF;) {
        if (first == '{') {
            read_object(&read);
        } else if (!skip_to_object(&read.in)) {
            read_text(&read, end_of_line(&read.in));
        }
    }
    if (in.file->is_cut) {
        input_flaw(&read.in, FLAW_LOSS, read.in.end, "the gzip data is cut off here");
    }
    run_log *run = best_form(&read);
    warn_of_losses(&read, run);
    warn_of_outcomes(run);
    release(read.in.window);
    return run;
}
