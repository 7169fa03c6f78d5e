#include "log.h"
#include "dumps.h"
#include "stage_lines.h"

typedef struct {
    input in;
    dump_reader objects;
    stage_lines took, console;
    place odd_value_at; /* the first that kept an object from being stage_durations */
    sink line;
    bool is_in_line;        /* values point into `line`, not into the window */
    const char *json_error; /* the first, which matters unless the file turns out to be a log of lines */
    place json_error_at;
    uint32_t broken_values;
} reading;

static place place_of(const reading *read, const char *at) {
    input lookahead = read->in; /* the text before `at` may still be read as a line */
    return input_place(&lookahead, read->is_in_line ? read->in.at : at);
}

static bool read_value(reading *read, json value, bool alone) {
    dump_reader *objects = &read->objects;
    objects->odd_at = NULL;
    const bool found = dumps_read(objects, value, alone);
    if (objects->error) {
        read->in.file->on_flaw(read->in.file, FLAW_FATAL, place_of(read, objects->error_at), objects->error);
    }
    if (objects->odd_at && !read->odd_value_at.line) {
        read->odd_value_at = place_of(read, objects->odd_at);
    }
    return found;
}

/* Copies a line without its NUL bytes and colour codes, also where JSON has escaped those. A no-break space,
 * as in text that was pasted from a page, becomes a space. */
static const char *plain_line(sink *line, const char *at, const char *end) {
    line->used = 0;
    while (at < end) {
        const size_t escape = starts_with(at, "\033[") ? 2 : starts_with(at, "\\u001b[") ? 7 : 0;
        if (escape) {
            at += escape + strspn(at + escape, "0123456789;?") + 1;
        } else if (starts_with(at, "\xc2\xa0")) {
            stagetimer_put_(line, " ");
            at += 2;
        } else {
            const size_t length = 1 + strcspn(at + 1, "\033\\\n\r\xc2");
            stagetimer_put_bytes_(line, at + !*at, length - !*at);
            at += length;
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
    if (!scan.error) {
        read_value(read, value, value.at == line || (heading && heading < value.at));
    } else if (value.at != line && strstr(value.at, "\"total_duration_ms\"")) {
        input_flaw(&read->in, FLAW_LOSS, read->in.at, "leaving out a request whose JSON is broken");
    }
}

/* A line of other text may hold a stage's time, a dump, or the X-Stage-Durations header. */
static void read_line(reading *read) {
    input *in = &read->in;
    const char *end;
    do {
        for (end = in->at; end < in->end && *end != '\n' && *end != '\r';) {
            end += 1 + strcspn(end + 1, "\n\r");
        }
    } while (input_extend(in, end));
    const char *line = plain_line(&read->line, in->at, end);
    line_kind kind = add_took_line(&read->took, line);
    kind = kind == LINE_OTHER ? add_console_line(&read->console, line) : kind;
    if (kind == LINE_WITHOUT_TIME) {
        input_flaw(in, FLAW_LOSS, in->at,
                   "leaving out a stage's line that has no time in seconds, like 0.048s");
    } else if (kind == LINE_OTHER) {
        read_json_in_line(read, line);
    }
    in->at = end;
}

/* Tries the text at hand as JSON, which may run over many lines. */
static bool read_json(reading *read) {
    input *in = &read->in;
    json_scan scan;
    const json value = input_scan(in, &scan);
    const char next = value.at[1 + strspn(value.at + 1, " \t\r\n")];
    /* A string that runs over lines is a line of a log that lost its end, and must not swallow the rest. */
    const char *line_end = scan.flaw ? scan.flaw_at + strcspn(scan.flaw_at, "\r\n") : in->end;
    if (line_end < scan.at && scan.flaw_at + strcspn(scan.flaw_at, "\"") > line_end) {
        scan.at = line_end;
        scan.error = "a line ends inside a string";
    }
    if (!scan.error && (read_value(read, value, true) || memchr(value.at, '\n', value.length))) {
        in->at = scan.at;
        return true;
    }
    if (scan.error && scan.at == in->end) {
        for (json_cursor item = json_enter(*value.at == '[' ? value.at : NULL); json_next(&item);) {
            read_value(read, item.value, true);
        }
        input_flaw(in, FLAW_LOSS, in->at = in->end, "the file is cut off here; leaving out the last request");
        return true;
    }
    if (scan.error && (next == '"' || next == '{') && !read->broken_values++) {
        read->json_error = scan.error;
        read->json_error_at = place_of(read, scan.at);
    }
    return false;
}

static run_log *new_run(const source *file, request_form form) {
    run_log *run = allocate(1, sizeof *run);
    run->name = file->name;
    run->form = form;
    return run;
}

/* A file may tell of its requests in several forms, of which the fullest is taken. */
static run_log *best_form(reading *read) {
    source *file = read->in.file;
    stage_lines *lines = read->took.lines.count ? &read->took : &read->console;
    if (read->objects.dumps->requests.count) {
        if (read->broken_values) { /* as a crash leaves them in a log that goes on */
            file->on_flaw(file, FLAW_LOSS, read->json_error_at,
                          format("%s; leaving out %u line%s of broken JSON, from here on", read->json_error,
                                 read->broken_values, plural(read->broken_values)));
        }
        return read->objects.dumps;
    }
    if (lines->lines.count) {
        stage_lines_finish(lines);
        return lines->run;
    }
    if (read->broken_values) { /* pieces of it may look like stage_durations */
        file->on_flaw(file, FLAW_FATAL, read->json_error_at, read->json_error);
    }
    if (read->odd_value_at.line) {
        file->on_flaw(file, FLAW_LOSS, read->odd_value_at,
                      "this is not a number of seconds; leaving out the objects with such values");
    }
    if (!read->objects.durations->figures.count) {
        fail("%s has no stage times: expected a Chrome trace, performance dumps, stage_durations objects of "
             "seconds, "
             "or lines like \"" TOOK_MARKER " Pipeline.decode took 0.048213s\"",
             file->name);
    }
    return read->objects.durations;
}

static void warn_of_outcomes(const run_log *run) {
    uint32_t counts[OUTCOMES] = {0};
    for (uint32_t i = 0; i < run->requests.count; i++) {
        counts[run->requests.at[i].outcome]++;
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
    reading read = {
        .in = in,
        .objects = {.dumps = new_run(in.file, FORM_DUMP), .durations = new_run(in.file, FORM_DURATIONS)},
        .took.run = new_run(in.file, FORM_TOOK),
        .console.run = new_run(in.file, FORM_CONSOLE),
        .line = new_sink()};
    for (int first; (first = input_peek(&read.in)) != EOF;) {
        read.is_in_line = false;
        if ((first != '{' && first != '[') || !read_json(&read)) {
            read.is_in_line = true;
            read_line(&read);
        }
    }
    if (in.file->is_cut) {
        input_flaw(&read.in, FLAW_LOSS, read.in.end, "the gzip data is cut off here");
    }
    run_log *run = best_form(&read);
    source_sum_up(in.file);
    warn_of_outcomes(run);
    return run;
}
