#include "requests.h"

#define TOOK_MARKER "[DiffusionPipelineProfiler]"

typedef struct {
    input in;
    requests found[FORMS];
    uint32_t unsuccessful;
    place odd_value_at; /* the first that kept an object from being stage_durations */
    sink line;
    bool is_in_line;        /* values point into `line`, not into the window */
    const char *json_error; /* the first, which matters unless the file turns out to be a log */
    place json_error_at;
} reading;

static void add_time(requests *all, uint32_t stage, uint32_t pipeline, int64_t ns) {
    APPEND(all->times, ((stage_time){ns, stage, all->count, pipeline}));
}

static place place_of(const reading *read, json value) {
    input lookahead = read->in; /* the text before the value may still be read as a line */
    return input_place(&lookahead, read->is_in_line ? read->in.at : value.at);
}

static void refuse(const reading *read, json value, const char *message) {
    read->in.file->on_flaw(read->in.file, FLAW_FATAL, place_of(read, value), message);
}

static int64_t milliseconds(const reading *read, json value) {
    int64_t ns = 0;
    if (!json_fixed(value, 6, &ns) || ns < 0) {
        refuse(read, value, "expected a duration in milliseconds, of 0 or more");
    }
    return ns;
}

/* One of a dump's lists, of stages or of denoising steps. */
static void read_list(reading *read, json list, uint32_t pipeline) {
    requests *dumps = &read->found[FORM_DUMP];
    int64_t steps = 0;
    int64_t steps_ns = 0;
    for (json_cursor item = json_enter(list.at); json_next(&item);) {
        const json name = json_member(item.value, "name");
        json time = json_member(item.value, "duration_ms");
        time = time.length ? time : json_member(item.value, "execution_time_ms");
        const int64_t ns = milliseconds(read, time.length ? time : item.value);
        if (json_starts(name, '"')) {
            add_time(dumps, map_values(&dumps->stages, &name, 1), pipeline, ns);
        } else if (!time.length || json_member(item.value, "step").length) {
            steps++;
            steps_ns = STAGETIMER_MIN_(steps_ns + ns, MAX_NS);
        } else {
            refuse(read, item.value, "expected a stage's \"name\" or a \"step\" beside this duration");
        }
    }
    if (steps) {
        add_time(dumps, map_text(&dumps->stages, word_of("(mean step)")), pipeline, steps_ns / steps);
    }
}

static bool is_dump(json object) {
    const json stages = json_member(object, "stages");
    json_cursor first = json_enter((stages.length ? stages : json_member(object, "steps")).at);
    json_next(&first);
    return json_member(object, "total_duration_ms").length ||
           json_member(first.value, "duration_ms").length ||
           json_member(first.value, "execution_time_ms").length;
}

static void read_dump(reading *read, json dump) {
    requests *dumps = &read->found[FORM_DUMP];
    const json outcome = json_member(dump, "outcome");
    const json total = json_member(dump, "total_duration_ms");
    const json tag = json_member(dump, "tag");
    if (json_is(outcome, "failed") || json_is(outcome, "cancelled") || json_is(outcome, "unfinished")) {
        read->unsuccessful++;
        return;
    }
    const uint32_t pipeline = map_values(&dumps->pipelines, &tag, 1);
    dumps->tags_are_pipelines = outcome.length > 0;
    read_list(read, json_member(dump, "stages"), pipeline);
    read_list(read, json_member(dump, "steps"), pipeline);
    read_list(read, json_member(dump, "denoise_steps_ms"), pipeline);
    if (total.length && *total.at != 'n') {
        add_time(dumps, map_text(&dumps->stages, word_of("forward")), pipeline, milliseconds(read, total));
    }
    dumps->count++;
}

/* Takes an object if all its values are seconds. Otherwise returns the first that is not. */
static json read_durations(reading *read, json object) {
    requests *all = &read->found[FORM_DURATIONS];
    int64_t ns = 0;
    for (json_cursor member = json_enter(object.at); json_next(&member);) {
        if (*member.value.at != 'n' && (!json_fixed(member.value, 9, &ns) || ns < 0)) {
            return member.value;
        }
    }
    for (json_cursor member = json_enter(object.at); json_next(&member);) {
        if (json_fixed(member.value, 9, &ns)) {
            add_time(all, map_values(&all->stages, &member.key, 1), 0, ns);
        }
    }
    all->count++;
    return (json){NULL, 0};
}

/* Finds the requests in a value, and returns whether it had any. A flat object counts as stage_durations
 * only where it stands `alone` or under that key. */
static bool read_value(reading *read, json value, bool alone) {
    const bool is_object = json_starts(value, '{');
    if (is_object && is_dump(value)) {
        read_dump(read, value);
        return true;
    }
    const json odd = is_object && alone ? read_durations(read, value) : value;
    bool found = !odd.length;
    for (json_cursor item = json_enter(odd.length ? value.at : NULL); json_next(&item);) {
        found |= read_value(read, item.value, is_object ? json_is(item.key, "stage_durations") : alone);
    }
    if (is_object && alone && !found && !read->odd_value_at.line) {
        read->odd_value_at = place_of(read, odd);
    }
    return found;
}

/* Copies a line without its NUL bytes and colour codes, also where JSON has escaped those. */
static const char *plain_line(sink *line, const char *at, const char *end) {
    line->used = 0;
    while (at < end) {
        const size_t escape = !strncmp(at, "\033[", 2) ? 2 : !strncmp(at, "\\u001b[", 7) ? 7 : 0;
        const size_t length =
            escape ? escape + strspn(at + escape, "0123456789;?") + 1 : 1 + strcspn(at + 1, "\033\\\n\r");
        if (!escape) {
            stagetimer_put_bytes_(line, at + !*at, length - !*at);
        }
        at += length;
    }
    stagetimer_put_bytes_(line, "\0\0\0\0\0\0\0\0", JSON_PADDING);
    return text_of(line);
}

/* The process that wrote a line, where a launcher has put "pid=123" or "[rank3]" before the marker. */
static unsigned long writer_of(const char *line, const char *marker) {
    const char *pid = strstr(line, "pid=");
    const char *label = pid && pid < marker ? pid : strstr(line, "[rank");
    return label && label < marker ? strtoul(label + strcspn(label, "0123456789"), NULL, 10) : 0;
}

static void read_took(reading *read, const char *line, const char *marker) {
    requests *log = &read->found[FORM_LOG];
    const char *start = marker + strlen(TOOK_MARKER);
    for (const char *took = start; (took = strstr(took + 1, "took"));) {
        const char *number = took + strlen("took") + strspn(took + strlen("took"), " \t");
        const json seconds = {number, strspn(number, "0123456789.")};
        int64_t ns = 0;
        if ((unsigned char)took[-1] <= ' ' && number[seconds.length] == 's' && json_fixed(seconds, 9, &ns)) {
            const stagetimer_word_ name = stagetimer_trim_(start, (size_t)(took - start));
            const size_t head = strcspn(name.at, ".");
            char *pipeline =
                format("%lu %.*s", writer_of(line, marker), head < name.length ? (int)head : 0, name.at);
            add_time(log, map_text(&log->stages, name), map_text(&log->pipelines, word_of(pipeline)), ns);
            release(pipeline);
            return;
        }
        if ((unsigned char)took[-1] <= ' ' && is_digit(*number)) {
            input_flaw(&read->in, FLAW_LOSS, read->in.at,
                       "leaving out a \"took\" line that has no time like 0.048s");
        }
    }
}

/* A line of other text may hold a "took" line, a dump, or the X-Stage-Durations header. */
static void read_line(reading *read) {
    input *in = &read->in;
    const char *end;
    do {
        for (end = in->at; end < in->end && *end != '\n' && *end != '\r';) {
            end += 1 + strcspn(end + 1, "\n\r");
        }
    } while (input_extend(in, end));
    const char *line = plain_line(&read->line, in->at, end);
    const char *marker = strstr(line, TOOK_MARKER);
    json_scan scan = {.at = strstr(line, "{\"")};
    if (marker && marker[strlen(TOOK_MARKER)]) {
        read_took(read, line, marker);
    } else if (scan.at) {
        const json value = json_scan_value(&scan);
        if (!scan.error) {
            const char *label = strstr(line, "urations"); /* in whatever case and punctuation */
            read_value(read, value, value.at == line || (label && label < value.at));
        }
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
    if (scan.error && !read->json_error && (next == '"' || next == '{')) {
        read->json_error = scan.error;
        read->json_error_at = place_of(read, (json){scan.at, 1});
    }
    return false;
}

/* For each pipeline of a log, the stage that ends its requests: "forward", after the prefix that all of the
 * pipeline's names share. NONE if it has none. */
static uint32_t *find_forwards(const requests *log) {
    const uint32_t count = map_count(&log->pipelines);
    stagetimer_word_ *prefixes = allocate(count, sizeof *prefixes);
    uint32_t *forwards = memset(allocate(count, sizeof *forwards), 0xFF, count * sizeof *forwards);
    for (const stage_time *time = log->times.at; time < log->times.at + log->times.count; time++) {
        stagetimer_word_ *prefix = &prefixes[time->pipeline];
        const char *name = map_key(&log->stages, time->stage);
        *prefix = prefix->at ? *prefix : word_of(name);
        while (prefix->length &&
               (prefix->at[prefix->length - 1] != '.' || strncmp(prefix->at, name, prefix->length) != 0)) {
            prefix->length--;
        }
    }
    for (const stage_time *time = log->times.at; time < log->times.at + log->times.count; time++) {
        if (!strcmp(map_key(&log->stages, time->stage) + prefixes[time->pipeline].length, "forward")) {
            forwards[time->pipeline] = time->stage;
        }
    }
    return forwards;
}

static int by_request(const void *a, const void *b) {
    const stage_time *left = a;
    const stage_time *right = b;
    return left->request != right->request ? COMPARE(right->request, left->request)
                                           : COMPARE(left->stage, right->stage);
}

/* Gives each line to the next "forward" of its pipeline. Without any, each line stands for a request. */
static void split_log(requests *log, const char *name) {
    const uint32_t *forwards = find_forwards(log);
    uint32_t *open = allocate(map_count(&log->pipelines), sizeof *open);
    uint32_t unfinished = 0;
    for (uint32_t i = log->times.count; i-- > 0;) {
        stage_time *time = &log->times.at[i];
        if (forwards[time->pipeline] == NONE || forwards[time->pipeline] == time->stage) {
            open[time->pipeline] = ++log->count;
        }
        time->request = open[time->pipeline];
        unfinished += !time->request;
    }
    SORT(log->times, by_request);
    log->times.count -= unfinished;
    if (unfinished) {
        warn("%s: leaving out %" PRIu32 " \"took\" line%s after the last forward", name, unfinished,
             plural(unfinished));
    }
}

request_file *requests_read(const char *path) {
    reading read = {.in = input_open(source_open(path)), .line = new_sink()};
    const source *from = read.in.file;
    for (int first; (first = input_peek(&read.in)) != EOF;) {
        read.is_in_line = false;
        if ((first != '{' && first != '[') || !read_json(&read)) {
            read.is_in_line = true;
            read_line(&read);
        }
    }
    if (from->is_cut) {
        input_flaw(&read.in, FLAW_LOSS, read.in.end, "the gzip data is cut off here");
    }
    if (read.found[FORM_LOG].times.count) {
        split_log(&read.found[FORM_LOG], from->name);
    } else if (read.json_error) {
        from->on_flaw(from, FLAW_FATAL, read.json_error_at, read.json_error);
    }
    if (read.unsuccessful) {
        warn("%s: leaving out %" PRIu32 " failed or cancelled request%s", from->name, read.unsuccessful,
             plural(read.unsuccessful));
    }
    if (read.odd_value_at.line && !read.found[FORM_DUMP].count && !read.found[FORM_LOG].count) {
        from->on_flaw(from, FLAW_LOSS, read.odd_value_at,
                      "this is not a number of seconds; leaving out the objects with such values");
    }
    for (request_form form = FORM_DUMP; form < FORMS; form++) {
        if (read.found[form].times.count) {

            request_file *file = allocate(1, sizeof *file);
            *file = (request_file){from->name, form, read.found[form]};
            return file;
        }
    }
    fail("%s has no stage times: expected performance dumps, stage_durations objects of seconds, "
         "or lines like \"" TOOK_MARKER " Pipeline.decode took 0.048213s\"",
         from->name);
}

static bool has_several_pipelines(const request_file *file) {
    return file->form == FORM_DUMP && file->found.tags_are_pipelines && map_count(&file->found.pipelines) > 1;
}

/* A dump's names lack the pipeline's, which those of the other forms start with. */
static bool needs_prefix(const request_file *file, const request_file *other, const char *prefix) {
    for (uint32_t i = 0; other->form != FORM_DUMP && i < map_count(&other->found.stages); i++) {
        if (!strncmp(map_key(&other->found.stages, i), prefix, strlen(prefix))) {
            return true;
        }
    }
    return has_several_pipelines(file) || has_several_pipelines(other);
}

timings requests_timings(const request_file *file, const request_file *other) {
    const requests *all = &file->found;
    const char **prefixes = allocate(map_count(&all->pipelines) + 1, sizeof *prefixes);
    timings stages = {0};
    for (uint32_t i = 0; file->form == FORM_DUMP && i < map_count(&all->pipelines); i++) {
        const char *prefix = format("%s.", map_key(&all->pipelines, i));
        prefixes[i] = needs_prefix(file, other, prefix) ? prefix : NULL;
    }
    for (const stage_time *time = all->times.at; time < all->times.at + all->times.count; time++) {
        const char *prefix = prefixes[time->pipeline];
        char *name = format("%s%s", prefix ? prefix : "", map_key(&all->stages, time->stage));
        timings_add(&stages, name, time->request, time->ns);
        release(name);
    }
    return stages;
}
