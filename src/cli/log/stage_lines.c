#include "stage_lines.h"

/* What is known of the lines of one pipeline in one process. */
typedef struct {
    stagetimer_word_ prefix; /* that all its names share, up to a dot */
    bool has_two_names;
    uint32_t forward;    /* the stage that ends its requests, or NONE */
    LIST(uint32_t) ends; /* its forwards' positions */
    uint32_t idle_ends;  /* how many of those come before its first stage */
    bool is_mixed;       /* several workers wrote them */
} writer;

/* One stage of one writer. */
typedef struct {
    uint32_t lines, dealt;
    uint32_t request, calls; /* the latest that it was seen in, and how often */
    int64_t ns;              /* in that request */
} stage_use;

typedef struct {
    stage_line *lines, *end;
    writer *writers;
    stage_use *uses;
    uint32_t *use_of; /* for each line */
} dealing;

/* The process that wrote a line, where a launcher has put "pid=123" or "[rank3]" before the stage. */
static uint64_t process_of(const char *line, const char *stage) {
    const char *pid = strstr(line, "pid=");
    const char *label_at = pid && pid < stage ? pid : strstr(line, "[rank");
    return label_at && label_at < stage ? strtoull(label_at + strcspn(label_at, "0123456789"), NULL, 10) : 0;
}

static void add_line(stage_lines *all, const char *line, stagetimer_word_ name, int64_t ns) {
    const char *dot = all->run->form == FORM_TOOK ? memchr(name.at, '.', name.length) : NULL;
    char *pipeline = word_text((stagetimer_word_){name.at, dot ? (size_t)(dot - name.at) : 0});
    char *key = format("%ju %s", process_of(line, name.at), pipeline);
    const stage_line made = {ns, map_text(&all->run->stages, name), map_text(&all->writers, word_of(key)),
                             NONE, all->lines.count};
    APPEND(all->lines, made);
    release(key);
    release(pipeline);
}

static json number_at(const char *at) {
    at += strspn(at, " \t");
    return (json){at, strspn(at, "0123456789.")};
}

line_kind add_took_line(stage_lines *all, const char *line) {
    const char *marker = strstr(line, TOOK_MARKER);
    const char *start = marker ? marker + strlen(TOOK_MARKER) : "";
    line_kind kind = LINE_OTHER;
    for (const char *took = start; *took && (took = strstr(took + 1, "took"));) {
        const json seconds = number_at(took + strlen("took"));
        int64_t ns = 0;
        if ((unsigned char)took[-1] > ' ' || !seconds.length) {
            continue;
        }
        if (seconds.at[seconds.length] == 's' && json_fixed(seconds, 9, &ns)) {
            add_line(all, line, stagetimer_trim_(start, (size_t)(took - start)), ns);
            return LINE_TAKEN;
        }
        kind = LINE_WITHOUT_TIME;
    }
    return kind;
}

line_kind add_console_line(stage_lines *all, const char *line) {
    static const char marker[] = "] finished in ";
    const char *end = strstr(line, marker);
    const char *name = end;
    while (name && name > line && name[-1] != '[') {
        name--;
    }
    if (!name || name == line) {
        return LINE_OTHER;
    }
    const json seconds = number_at(end + strlen(marker));
    const char *after = seconds.at + seconds.length;
    int64_t ns = 0;
    if (after[strspn(after, " \t")] != 's' || !json_fixed(seconds, 9, &ns)) {
        return LINE_WITHOUT_TIME;
    }
    add_line(all, line, (stagetimer_word_){name, (size_t)(end - name)}, ns);
    return LINE_TAKEN;
}

static void find_prefixes(const dealing *work, const map *stages) {
    for (const stage_line *line = work->lines; line < work->end; line++) {
        writer *from = &work->writers[line->writer];
        stagetimer_word_ *prefix = &from->prefix;
        const char *name = map_key(stages, line->stage);
        *prefix = prefix->at ? *prefix : word_of(name);
        from->has_two_names = from->has_two_names || prefix->at != name;
        from->forward = NONE;
        while (prefix->length &&
               (prefix->at[prefix->length - 1] != '.' || strncmp(prefix->at, name, prefix->length) != 0)) {
            prefix->length--;
        }
    }
}

/* "forward" after the shared prefix ends a request. A pipeline's name may have dots, but on its own
 * "Flux.transformer.forward" is more likely a module's call. */
static void find_forwards(const dealing *work, const map *stages) {
    for (const stage_line *line = work->lines; line < work->end; line++) {
        writer *from = &work->writers[line->writer];
        const char *name = map_key(stages, line->stage);
        const bool is_module = !from->has_two_names && strchr(name, '.') != strrchr(name, '.');
        if (!is_module && !strcmp(name + from->prefix.length, "forward")) {
            from->forward = line->stage;
            APPEND(from->ends, line->position);
        }
    }
}

/* Gives each line to the next forward of its writer. A request's number is its forward's position. */
static void deal_in_order(const dealing *work, uint32_t writer_count) {
    uint32_t *ended = allocate(writer_count, sizeof *ended);
    bool *has_stages = allocate(writer_count, sizeof *has_stages);
    for (stage_line *line = work->lines; line < work->end; line++) {
        writer *from = &work->writers[line->writer];
        const uint32_t next = ended[line->writer];
        line->request = from->forward == NONE     ? line->position
                        : next < from->ends.count ? from->ends.at[next]
                                                  : NONE;
        has_stages[line->writer] |= line->stage != from->forward;
        from->idle_ends += !has_stages[line->writer];
        ended[line->writer] += line->stage == from->forward;
    }
}

/* Whether the writer's next line ends a request that has no stages, though it takes as long as this one. */
static bool bare_forward_follows(const dealing *work, const stage_line *forward) {
    const stage_line *next = forward + 1;
    return next < work->end && next->writer == forward->writer && next->stage == forward->stage &&
           next->ns > forward->ns / 2;
}

/* Where workers share a log without labels, the first forward gets the others' lines too. So a stage repeats,
 * and either takes longer than its request or leaves the next one empty. */
static void find_mixed_writers(const dealing *work) {
    for (const stage_line *line = work->lines; line < work->end; line++) {
        stage_use *use = &work->uses[work->use_of[line->position]];
        if (line->request == NONE) {
            continue;
        }
        const bool repeats = use->lines++ && use->request == line->request;
        use->request = line->request;
        use->ns = STAGETIMER_MIN_(line->ns + (repeats ? use->ns : 0), MAX_NS);
        use->calls = repeats ? use->calls + 1 : 1;
        const stage_line *forward = &work->lines[line->request];
        const int64_t rounding_ns = (int64_t)use->calls * 1000;
        if (repeats && (use->ns > forward->ns + rounding_ns || bare_forward_follows(work, forward))) {
            work->writers[line->writer].is_mixed = true;
        }
    }
}

/* Gives each request of a mixed writer the same number of each stage's lines, in their order. */
static void deal_evenly(const dealing *work) {
    for (stage_line *line = work->lines; line < work->end; line++) {
        const writer *from = &work->writers[line->writer];
        stage_use *use = &work->uses[work->use_of[line->position]];
        if (!from->is_mixed || line->stage == from->forward || line->request == NONE) {
            continue;
        }
        const uint32_t requests = from->ends.count - from->idle_ends;
        const uint32_t each = STAGETIMER_MAX_((use->lines + requests / 2) / requests, 1U);
        const uint32_t turn = use->dealt++ / each;
        line->request =
            turn < requests && turn < use->lines / each ? from->ends.at[from->idle_ends + turn] : NONE;
    }
}

static void deal_took_lines(const stage_lines *all, const dealing *work) {
    const uint32_t writer_count = map_count(&all->writers);
    bool is_mixed = false;
    find_prefixes(work, &all->run->stages);
    find_forwards(work, &all->run->stages);
    deal_in_order(work, writer_count);
    find_mixed_writers(work);
    deal_evenly(work);
    for (uint32_t i = 0; i < writer_count; i++) {
        is_mixed = is_mixed || work->writers[i].is_mixed;
        all->run->lines_are_calls = all->run->lines_are_calls || work->writers[i].forward == NONE;
    }
    if (is_mixed) {
        warn("%s seems to mix the lines of several workers, with no pid=N or [rankN] to tell them apart; "
             "sharing each stage's lines evenly among the requests",
             all->run->name);
    }
    if (all->run->lines_are_calls) {
        warn("%s has a pipeline without a forward, so its lines are not requests; each is taken as one call",
             all->run->name);
    }
}

/* Nothing ends a request, but each has a stage once: a stage's third line is the third request's. */
static void deal_console_lines(const dealing *work) {
    for (stage_line *line = work->lines; line < work->end; line++) {
        writer *from = &work->writers[line->writer];
        const uint32_t turn = work->uses[work->use_of[line->position]].dealt++;
        if (turn == from->ends.count) {
            APPEND(from->ends, line->position);
        }
        from->forward = NONE;
        line->request = from->ends.at[turn];
    }
}

static int by_request(const void *a, const void *b) {
    const stage_line *left = a;
    const stage_line *right = b;
    return left->request != right->request ? COMPARE(left->request, right->request)
                                           : COMPARE(left->position, right->position);
}

static void make_requests(stage_lines *all, const writer *writers) {
    run_log *run = all->run;
    const stage_line *line = all->lines.at;
    const stage_line *end = line + all->lines.count;
    SORT(all->lines, by_request);
    for (; line < end && line->request != NONE; line++) {
        if (line == all->lines.at || line->request != line[-1].request) {
            const char *pipeline = strchr(map_key(&all->writers, line->writer), ' ') + 1;
            begin_request(run, map_text(&run->pipelines, word_of(pipeline)), OUTCOME_SUCCEEDED);
        }
        (line->stage == writers[line->writer].forward ? add_total : add_time)(run, line->stage,
                                                                              (double)line->ns);
    }
    const size_t unfinished = (size_t)(end - line);
    if (unfinished) {
        warn("%s: leaving out %zu \"took\" line%s after the last forward", run->name, unfinished,
             plural(unfinished));
    }
}

void stage_lines_finish(stage_lines *all) {
    all->run->tags_are_pipelines = true;
    dealing work = {.lines = all->lines.at,
                    .end = all->lines.at + all->lines.count,
                    .writers = allocate(map_count(&all->writers), sizeof(writer)),
                    .use_of = allocate(all->lines.count, sizeof(uint32_t))};
    map uses = {0};
    for (const stage_line *line = work.lines; line < work.end; line++) {
        const uint32_t key[] = {line->writer, line->stage};
        work.use_of[line->position] = map_text(&uses, (stagetimer_word_){(const char *)key, sizeof key});
    }
    work.uses = allocate(map_count(&uses), sizeof *work.uses);
    if (all->run->form == FORM_TOOK) {
        deal_took_lines(all, &work);
    } else {
        deal_console_lines(&work);
    }
    make_requests(all, work.writers);
}
