/* `stagetimer proton`: regroups a Triton Proton trace, and splits it into its invocations. */
#include "command.h"
#include "src/cli/trace/ctas.h"
#include "src/cli/io/output.h"
#include "src/cli/trace/store.h"
#include "src/base/gzip.h"

typedef enum { GROUP_SLOT, GROUP_SM, GROUP_NONE } grouping;

/* How one file numbers a process and its slots. */
typedef struct {
    uint32_t file, pid; /* the rest is stale unless `file` is the one being written */
    LIST(uint32_t) tids;
} process_numbers;

typedef struct {
    grouping group;
    trace *reader;
    ctas ctas;
    uint32_t strangers;  /* events that are on no CTA */
    uint32_t incomplete; /* slices without their start or duration */
    /* Unless CTAs are packed into slots, the events themselves: */
    store kept;
    LIST(stored_event) timeless; /* they go into every file */
    map metadata;

    sink scratch;
    /* While writing: */
    process_numbers *numbers;
    uint32_t files;
    uint64_t written, to_write;
} regrouping;

/* The invocations that one file holds, and how their times change. */
typedef struct {
    const invocation *first, *end;
    int64_t origin_ns;
    double scale;
} excerpt;

static bool is_track_member(void *user, const json_cursor *member) {
    (void)user;
    return json_is(member->key, "pid") || json_is(member->key, "tid");
}

/* The CTA moves from the process's name to the thread's. */
static void put_sm_track(regrouping *work, const cta_launch *launch, json tid) {
    sink *out = &work->kept.text;
    work->scratch.used = 0;
    stagetimer_put_(&work->scratch, map_key(&work->ctas.labels, launch->label));
    if (tid.length && !json_is(tid, "") && !json_starts(tid, '0')) {
        stagetimer_put_(&work->scratch, " ");
        json_put_text(&work->scratch, tid);
    }
    stagetimer_putf_(out, "\"pid\":\"%s<json>\",\"tid\":\"%s<json>\",",
                     map_key(&work->ctas.processes, launch->process), text_of(&work->scratch));
}

static bool is_repeated_metadata(regrouping *work, const trace_event *event) {
    const uint32_t known = map_count(&work->metadata);
    return event->phase == 'M' &&
           map_values(&work->metadata, (json[]){event->name, event->pid, event->tid}, 3) < known;
}

static void on_event(void *user, const trace_event *event) {
    regrouping *work = user;
    const cta_launch *launch = ctas_add(&work->ctas, event);
    work->strangers += !launch && event->phase != 'M';
    work->incomplete += event->phase == 'X' && !(event->ts.length && event->dur.length);
    if (work->group == GROUP_SLOT || is_repeated_metadata(work, event)) {
        return;
    }
    const size_t offset = work->kept.text.used;
    const bool moves = work->group == GROUP_SM && launch;
    if (moves) {
        put_sm_track(work, launch, event->tid);
    }
    const stored_event stored = store_text(&work->kept, offset, event, moves ? is_track_member : NULL, NULL);
    if (event->phase == 'M' || !stored.has_start) {
        APPEND(work->timeless, stored);
    } else {
        APPEND(work->kept.events, stored);
    }
}

/* At one time: beginnings and ends as they came, then slices from the longest, then what refers to them. */
static int64_t precedence(const stored_event *event) {
    return event->phase == 'B' || event->phase == 'E' ? INT64_MAX
           : event->phase == 'X'                      ? event->duration_ns
                                                      : INT64_MIN;
}

static int in_viewers_order(const void *a, const void *b) {
    const stored_event *left = a;
    const stored_event *right = b;
    return left->start_ns != right->start_ns       ? COMPARE(left->start_ns, right->start_ns)
           : precedence(left) != precedence(right) ? COMPARE(precedence(right), precedence(left))
                                                   : COMPARE(left->offset, right->offset);
}

/* Both ends of a slice go through this, so that rounding cannot push a child out of its parent. */
static int64_t shown_time(const excerpt *part, int64_t ns) {
    const double scaled = (double)(ns - part->origin_ns) * part->scale + 0.5;
    if (part->scale == 1) {
        return ns - part->origin_ns;
    }
    if (scaled > (double)MAX_NS || scaled < -(double)MAX_NS) {
        fail("--scale %g makes an invocation longer than 95 years", part->scale);
    }
    return (int64_t)scaled;
}

static void count_written(regrouping *work) {
    if (++work->written % 4096 == 0) {
        progress("writing", work->written, work->to_write);
    }
}

/* Writes the excerpt's events, which start at `next`, and returns the one after them. */
static uint32_t write_events(regrouping *work, trace_writer *writer, const excerpt *part, uint32_t next) {
    for (uint32_t i = 0; i < work->timeless.count; i++) {
        writer_stored(writer, &work->kept, &work->timeless.at[i]);
    }
    for (; next < work->kept.events.count && work->kept.events.at[next].start_ns <= part->end[-1].end;
         next++) {
        stored_event event = work->kept.events.at[next];
        const int64_t end = shown_time(part, event.start_ns + event.duration_ns);
        event.start_ns = shown_time(part, event.start_ns);
        event.duration_ns = end - event.start_ns;
        writer_stored(writer, &work->kept, &event);
        count_written(work);
    }
    return next;
}

static void write_slots(regrouping *work, trace_writer *writer, const excerpt *part) {
    uint32_t pids = 0;
    uint32_t tids = 0;
    work->files++;
    for (const invocation *call = part->first; call < part->end; call++) {
        for (const cta_run *cta = call->ctas; cta < call->ctas + call->count; cta++) {
            const cta_launch *launch = &work->ctas.launches.at[cta->launch];
            process_numbers *numbers = &work->numbers[launch->process];
            if (numbers->file != work->files) {
                numbers->file = work->files;
                numbers->pid = pids++;
                numbers->tids.count = 0;
                writer_name(writer, numbers->pid, NONE, map_key(&work->ctas.processes, launch->process));
            }
            if (cta->slot == numbers->tids.count) { /* slots come into use in order */
                char *name = format("slot%u", cta->slot);
                writer_name(writer, numbers->pid, tids, name);
                release(name);
                APPEND(numbers->tids, tids++);
            }
            sink *out = writer_event(writer, "");
            stagetimer_putf_(
                out, "\"name\":\"%s<json>\",\"cat\":\"cta\",\"ph\":\"X\",\"pid\":%u,\"tid\":%u,\"ts\":",
                map_key(&work->ctas.labels, launch->label), numbers->pid, numbers->tids.at[cta->slot]);
            json_put_microseconds(out, shown_time(part, cta->start));
            stagetimer_putf_(out, ",\"dur\":%ju<us>}",
                             (uint64_t)(shown_time(part, cta->end) - shown_time(part, cta->start)));
            count_written(work);
        }
    }
}

static uint32_t write_file(regrouping *work, const char *path, const excerpt *part, uint32_t next_event) {
    const int64_t base_ns = work->reader->base_ns;
    trace_writer writer =
        writer_open(path, &work->reader->extras, base_ns < 0 ? -1 : base_ns + part->origin_ns);
    if (work->group == GROUP_SLOT) {
        write_slots(work, &writer, part);
    } else {
        next_event = write_events(work, &writer, part, next_event);
    }
    writer_close(&writer);
    return next_event;
}

/* Reads the trace, and leaves the invocations that have something to show. */
static void read_invocations(regrouping *work) {
    const char *name = work->reader->in.file->name;
    ctas *all = &work->ctas;
    trace_read(work->reader, on_event, work);
    ctas_finish(all);
    SORT(work->kept.events, in_viewers_order);
    uint32_t count = 0;
    uint64_t cta_count = 0;
    for (uint32_t i = 0; i < all->invocations.count; i++) {
        cta_count += all->invocations.at[i].count;
        if (all->invocations.at[i].count || work->group != GROUP_SLOT) {
            all->invocations.at[count++] = all->invocations.at[i];
        }
    }
    all->invocations.count = count;
    if (!all->runs.count) {
        fail("%s has no events with a time", name);
    }
    if (!cta_count && work->group != GROUP_NONE) {
        fail("%s is not a Proton trace: no event has a pid like \"kernel Core0 CTA0\"; "
             "--group none splits any trace",
             name);
    }
    if (work->strangers && work->group == GROUP_SLOT) {
        warn("%s: leaving out %u event%s on no CTA; --group sm keeps them", name, work->strangers,
             plural(work->strangers));
    }
    if (work->incomplete) {
        warn("%s has %u slice%s without a start or a duration; see `stagetimer check`", name,
             work->incomplete, plural(work->incomplete));
    }
    work->numbers = allocate(map_count(&all->processes), sizeof *work->numbers);
    work->to_write = work->group == GROUP_SLOT ? cta_count : work->kept.events.count;
}

static void put_invocations(sink *out, const ctas *all) {
    stagetimer_table_ table = new_table("Invocation,Duration,CTAs,SMs,Peak occupancy,Mean occupancy", 0);
    for (uint32_t i = 0; i < all->invocations.count; i++) {
        const invocation *call = &all->invocations.at[i];
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%u", i);
        stagetimer_duration_cell_(&table, STAGETIMER_PLAIN_, (uint64_t)(call->end - call->start));
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%u", call->count);
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%u", call->sms);
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%u", call->peak);
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%.2f", call->mean);
    }
    put_table(out, &table, stdout);
}

/* The outputs' common start: the folder, and the input's name without its extensions. */
static const char *stem_of(const char *folder, const char *path) {
    static const char *const extensions[] = {".trace.json.gz", ".chrome_trace", ".json.gz", ".json"};
    const char *slash = strrchr(path, '/');
    const char *name = !strcmp(path, "-") ? "stdin" : slash ? slash + 1 : path;
    const char *dot = strrchr(name + strspn(name, "."), '.');
    size_t length = dot ? (size_t)(dot - name) : strlen(name);
    for (size_t i = STAGETIMER_COUNT_(extensions); i-- > 0;) {
        length = ends_with(name, extensions[i]) ? strlen(name) - strlen(extensions[i]) : length;
    }
    return format("%s%s%s", folder, ends_with(folder, "/") ? "" : "/",
                  word_text((stagetimer_word_){name, length}));
}

/* The complete trace's path, or for `number` other than NONE an invocation's. */
static const char *path_for(const char *stem, uint32_t number) {
    return format("%s%s.trace.json%s", stem, number == NONE ? "" : format("_invocation_%u", number),
                  stagetimer_trace_codec_()->suffix);
}

static void write_files(regrouping *work, const char *stem, bool split, double scale) {
    const invocation *calls = work->ctas.invocations.at;
    const uint32_t count = work->ctas.invocations.count;
    sink results = new_sink();
    work->to_write *= split ? 2 : 1;
    write_file(work, path_for(stem, NONE), &(excerpt){calls, calls + count, 0, 1}, 0);
    stagetimer_putf_(&results, "%s<text>\n", path_for(stem, NONE));
    for (uint32_t i = 0, next_event = 0; split && i < count; i++) {
        const excerpt part = {&calls[i], &calls[i + 1], calls[i].start, scale};
        const char *path = path_for(stem, i);
        next_event = write_file(work, path, &part, next_event);
        stagetimer_putf_(&results, "%s<text>\n", path);
    }
    stagetimer_put_(&results, "\n");
    put_invocations(&results, &work->ctas);
    output_commit(&results, stdout);
}

static double parse_scale(const char *value) {
    char *end;
    const double scale = strtod(value, &end);
    if (*end || !(scale > 0 && scale < 1e18)) {
        fail("--scale is '%s', but must be a number above 0", value);
    }
    return scale;
}

static exit_status run(char **arguments) {
    const char *folder = NULL;
    const char *group = "slot";
    const char *gap = "1ms";
    const char *scale = "1";
    bool no_split = false;
    const option options[] = {{"-o", &folder, NULL},           {"--group", &group, NULL},
                              {"--no-split", NULL, &no_split}, {"--gap", &gap, NULL},
                              {"--scale", &scale, NULL},       {NULL, NULL, NULL}};
    parse_arguments(&proton_command, arguments, options, 1, 1);
    const double factor = parse_scale(scale);
    regrouping work = {.group = (grouping)parse_choice("--group", group, "slot, sm, none"),
                       .ctas.gap_ns = parse_duration("--gap", gap),
                       .ctas.last_pid = new_sink(),
                       .ctas.last_args = new_sink(),
                       .kept.text = new_sink(),
                       .scratch = new_sink()};
    work.reader = trace_open(input_open(source_open(arguments[0])));
    folder = folder ? folder : folder_of(arguments[0]);
    const char *stem = stem_of(folder, arguments[0]);
    output_check(path_for(stem, NONE));
    read_invocations(&work);
    const int error = stagetimer_make_folder_(folder);
    if (error) {
        fail("cannot write to %s: %s; choose another folder with -o", folder, strerror(error));
    }
    write_files(&work, stem, !no_split, factor);
    return EXIT_FINE;
}

const command proton_command = {
    "proton", "Regroup a Triton Proton trace by SM, and split it into invocations",
    "Usage: stagetimer proton TRACE [OPTION...]\n\n"
    "Writes NAME.trace.json.gz with the whole trace regrouped, and NAME_invocation_N.trace.json.gz for\n"
    "each invocation, starting at zero. Prints the files, and each invocation's CTAs and occupancy.\n\n"
    "  -o DIR        where the files go (default: beside TRACE)\n"
    "  --group slot  fold warps into CTAs, and pack those into slots on each SM (the default)\n"
    "  --group sm    keep the warps, with one process for each SM\n"
    "  --group none  keep the tracks as they are; works on any trace\n"
    "  --no-split    write only the whole trace\n"
    "  --gap TIME    a longer pause starts a new invocation (default 1ms)\n"
    "  --scale F     multiply times in the invocations' files by F (default 1)\n\n"
    "Examples:\n"
    "  stagetimer proton matmul.chrome_trace -o traces\n"
    "  stagetimer proton matmul.chrome_trace --group sm --gap 200us --scale 100\n",
    run};
