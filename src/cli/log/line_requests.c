/* Gives each of a log's stage lines to a request. A line does not name its request, so its order must tell.
 */
#include "stage_lines.h"

/* What is known of the lines of one pipeline in one process. */
typedef struct {
    stagetimer_word_ prefix; /* that all its names share, up to a dot */
    bool has_two_names;
    uint32_t forward;    /* the use that ends its requests, or NONE */
    LIST(uint32_t) ends; /* the positions of the lines that stand for its requests */
    uint32_t idle_ends;  /* how many of those come before its first stage */
    bool is_mixed;       /* several workers wrote them */
} writer;

/* How far the lines of one use have come. */
typedef struct {
    uint32_t lines, dealt;
    uint32_t column;
    uint32_t request, calls; /* the latest that it was seen in, and how often */
    int64_t ns;              /* in that request */
} use_tally;

typedef struct {
    stage_lines *all;
    stage_line *lines, *end;
    writer *writers;
    use_tally *tallies;
} dealing;

static writer *writer_of(const dealing *work, uint32_t use) {
    return &work->writers[work->all->uses.at[use].writer];
}

static const char *name_of(const dealing *work, uint32_t use) {
    return map_key(&work->all->run->stages, work->all->uses.at[use].stage);
}

static uint32_t position_of(const dealing *work, const stage_line *line) {
    return (uint32_t)(line - work->lines);
}

static void find_prefixes(const dealing *work) {
    for (uint32_t use = 0; use < work->all->uses.count; use++) {
        writer *from = writer_of(work, use);
        stagetimer_word_ *prefix = &from->prefix;
        const char *name = name_of(work, use);
        from->has_two_names = prefix->at != NULL;
        *prefix = prefix->at ? *prefix : word_of(name);
        while (prefix->length &&
               (prefix->at[prefix->length - 1] != '.' || strncmp(prefix->at, name, prefix->length) != 0)) {
            prefix->length--;
        }
    }
}

/* "forward" after the shared prefix ends a request. A pipeline's name may have dots, but on its own
 * "Flux.transformer.forward" is more likely a module's call. */
static void find_forwards(const dealing *work) {
    for (uint32_t use = 0; use < work->all->uses.count; use++) {
        writer *from = writer_of(work, use);
        const char *name = name_of(work, use);
        const bool is_module = !from->has_two_names && strchr(name, '.') != strrchr(name, '.');
        if (!is_module && !strcmp(name + from->prefix.length, "forward")) {
            from->forward = use;
        }
    }
    for (const stage_line *line = work->lines; line < work->end; line++) {
        writer *from = writer_of(work, line->use);
        if (line->use == from->forward) {
            APPEND(from->ends, position_of(work, line));
        }
    }
}

/* Gives each line to the next forward of its writer. */
static void deal_in_order(const dealing *work) {
    uint32_t *ended = allocate(work->all->pipelines.count, sizeof *ended);
    bool *has_stages = allocate(work->all->pipelines.count, sizeof *has_stages);
    for (stage_line *line = work->lines; line < work->end; line++) {
        const uint32_t number = work->all->uses.at[line->use].writer;
        writer *from = &work->writers[number];
        line->request = from->forward == NONE              ? position_of(work, line)
                        : ended[number] < from->ends.count ? from->ends.at[ended[number]]
                                                           : NONE;
        has_stages[number] |= line->use != from->forward;
        from->idle_ends += !has_stages[number];
        ended[number] += line->use == from->forward;
    }
}

/* Whether the writer's next line ends a request that has no stages, though it takes as long as this one. */
static bool bare_forward_follows(const dealing *work, const stage_line *forward) {
    const stage_line *next = forward + 1;
    return next < work->end && next->use == forward->use && next->ns > forward->ns / 2;
}

/* Where workers share a log without labels, the first forward gets the others' lines too. So a stage repeats,
 * and either takes longer than its request or leaves the next one empty. */
static void find_mixed_writers(const dealing *work) {
    for (const stage_line *line = work->lines; line < work->end; line++) {
        use_tally *use = &work->tallies[line->use];
        if (line->request == NONE) {
            continue;
        }
        const bool repeats = use->lines++ && use->request == line->request;
        use->request = line->request;
        use->ns = STAGETIMER_MIN_(line->ns + (repeats ? use->ns : 0), MAX_NS);
        use->calls = repeats ? use->calls + 1 : 1;
        const stage_line *forward = &work->lines[line->request];
        const int64_t rounding_ns = (int64_t)use->calls * 1000;
        if (repeats && forward->ns >= 0 &&
            (use->ns > forward->ns + rounding_ns || bare_forward_follows(work, forward))) {
            writer_of(work, line->use)->is_mixed = true;
        }
    }
}

/* Gives each request of a mixed writer the same number of each stage's lines, in their order. */
static void deal_evenly(const dealing *work) {
    for (stage_line *line = work->lines; line < work->end; line++) {
        const writer *from = writer_of(work, line->use);
        use_tally *use = &work->tallies[line->use];
        if (!from->is_mixed || line->use == from->forward || line->request == NONE) {
            continue;
        }
        const uint32_t requests = from->ends.count - from->idle_ends;
        const uint32_t each = STAGETIMER_MAX_((use->lines + requests / 2) / requests, 1U);
        const uint32_t turn = use->dealt++ / each;
        line->request =
            turn < requests && turn < use->lines / each ? from->ends.at[from->idle_ends + turn] : NONE;
    }
}

static void deal_took_lines(const dealing *work) {
    run_log *run = work->all->run;
    bool is_mixed = false;
    find_prefixes(work);
    find_forwards(work);
    deal_in_order(work);
    find_mixed_writers(work);
    deal_evenly(work);
    for (uint32_t i = 0; i < work->all->pipelines.count; i++) {
        is_mixed = is_mixed || work->writers[i].is_mixed;
        run->lines_are_calls = run->lines_are_calls || work->writers[i].forward == NONE;
    }
    if (is_mixed) {
        warn("%s seems to mix the lines of several workers, with no pid=N or [rankN] to tell them apart; "
             "sharing each stage's lines evenly among the requests",
             run->name);
    }
    if (run->lines_are_calls) {
        warn("%s has a pipeline without a forward, so its lines are not requests; each is taken as one call",
             run->name);
    }
}

/* Nothing ends a request, but each has a stage once: a stage's third line is the third request's. A request
 * that has failed runs no more stages, so it is passed over. */
static void deal_console_lines(const dealing *work) {
    bool *has_failed = allocate(work->all->lines.count, sizeof *has_failed);
    for (stage_line *line = work->lines; line < work->end; line++) {
        writer *from = writer_of(work, line->use);
        uint32_t *turn = &work->tallies[line->use].dealt;
        while (*turn < from->ends.count && has_failed[from->ends.at[*turn]]) {
            ++*turn;
        }
        if (*turn == from->ends.count) {
            APPEND(from->ends, position_of(work, line));
        }
        line->request = from->ends.at[(*turn)++];
        has_failed[line->request] = line->ns == STAGE_FAILED;
    }
    release(has_failed);
}

/* Makes a request of each line that stands for one. Each line's `request` then holds its request's number. */
static void begin_requests(const dealing *work) {
    const stage_lines *all = work->all;
    bool *stands_for_one = allocate(all->lines.count, sizeof *stands_for_one);
    for (stage_line *line = work->lines; line < work->end; line++) {
        const uint32_t from = all->uses.at[line->use].writer;
        if (line->request == position_of(work, line)) {
            stands_for_one[line->request] = true;
            line->request =
                begin_request(all->run, all->pipelines.at[from], from, (json){NULL, 0}, OUTCOME_SUCCEEDED);
        }
    }
    for (stage_line *line = work->lines; line < work->end; line++) {
        if (line->request != NONE && !stands_for_one[position_of(work, line)]) {
            line->request = work->lines[line->request].request;
        }
    }
    release(stands_for_one);
}

static void settle_outcomes(const dealing *work) {
    const stage_lines *all = work->all;
    request *requests = all->run->requests.at;
    size_t unfinished = 0;
    for (uint32_t i = 0; i < all->announced.count; i++) {
        const uint32_t number = work->lines[all->announced.at[i]].request;
        if (number != NONE) {
            requests[number].outcome = OUTCOME_WARM_UP;
        }
    }
    for (const stage_line *line = work->lines; line < work->end; line++) {
        if (line->request == NONE) {
            unfinished++;
        } else if (line->ns < 0 && requests[line->request].outcome != OUTCOME_FAILED) {
            requests[line->request].outcome = line->ns == STAGE_FAILED ? OUTCOME_FAILED : OUTCOME_INCOMPLETE;
        }
    }
    if (unfinished) {
        warn("%s: leaving out %zu \"took\" line%s after the last forward", all->run->name, unfinished,
             plural(unfinished));
    }
}

static void add_tally(const dealing *work, uint32_t use) {
    run_log *run = work->all->run;
    use_tally *tally = &work->tallies[use];
    if (tally->calls) {
        add_figure(run, &run->columns.at[tally->column], tally->request, (double)tally->ns);
    }
    tally->calls = 0;
    tally->ns = 0;
}

/* A stage's calls in one request add up, though another writer's lines may come between them. */
static void add_times(const dealing *work) {
    const stage_lines *all = work->all;
    memset(work->tallies, 0, all->uses.count * sizeof *work->tallies);
    for (uint32_t use = 0; use < all->uses.count; use++) {
        column *times = time_column(all->run, all->uses.at[use].stage, EACH_REQUEST);
        times->is_whole = times->is_whole || use == writer_of(work, use)->forward;
        work->tallies[use].column = (uint32_t)(times - all->run->columns.at);
    }
    for (const stage_line *line = work->lines; line < work->end; line++) {
        use_tally *tally = &work->tallies[line->use];
        if (line->request == NONE || line->ns < 0) {
            continue;
        }
        if (tally->request != line->request) {
            add_tally(work, line->use);
        }
        tally->request = line->request;
        tally->calls++;
        tally->ns = STAGETIMER_MIN_(tally->ns + line->ns, MAX_NS);
    }
    for (uint32_t use = 0; use < all->uses.count; use++) {
        add_tally(work, use);
    }
}

void stage_lines_finish(stage_lines *all) {
    const dealing work = {.all = all,
                          .lines = all->lines.at,
                          .end = all->lines.at + all->lines.count,
                          .writers = allocate(all->pipelines.count, sizeof(writer)),
                          .tallies = allocate(all->uses.count, sizeof(use_tally))};
    all->run->tags_are_pipelines = true;
    for (uint32_t i = 0; i < all->pipelines.count; i++) {
        work.writers[i].forward = NONE;
    }
    if (all->run->form == FORM_TOOK) {
        deal_took_lines(&work);
    } else {
        deal_console_lines(&work);
    }
    begin_requests(&work);
    settle_outcomes(&work);
    add_times(&work);
    release(all->lines.at);
}
