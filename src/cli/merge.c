/* `stagetimer merge`: several ranks' traces on one timeline. A trace may give its origin and rank after
 * its events, so all are read before any is written. */
#include "command.h"
#include "output.h"
#include "store.h"
#include "tally.h"
#include "timings.h"

/* The year 2001: an earlier time is not from the wall clock. */
#define EARLIEST_WALL_NS INT64_C(1000000000000000000)

typedef struct {
    trace *reader;
    slices *slices;
    stagetimer_ops_ *ops;
    store kept;
    map pids, ids;
    uint32_t pids_before, ids_before; /* how many the traces before this one took */
    LIST(const char *) process_names;
    char phase; /* of the event being stored */
    int64_t earliest_ns, shift_ns;
    uint32_t rank;
} rank_trace;

typedef struct {
    rank_trace *at, *end;
} rank_traces;

static uint32_t process_of(rank_trace *part, json pid) {
    const uint32_t number = map_values(&part->pids, &pid, 1);
    if (number == part->process_names.count) {
        APPEND(part->process_names, pid.length ? json_text(pid) : "0");
    }
    return number;
}

static void put_id(rank_trace *part, const char *before, json id, const char *after) {
    sink *out = &part->kept.text;
    stagetimer_put_(out, before);
    stagetimer_put_fixed_(out, (uint64_t)part->ids_before + map_values(&part->ids, &id, 1) + 1, 0);
    stagetimer_put_(out, after);
}

static bool renumber(void *user, const json_cursor *member) {
    rank_trace *part = user;
    if (json_is(member->key, "id") && part->phase != 'C') { /* a counter's is in its name */
        put_id(part, "\"id\":", member->value, ",");
    } else if (json_is(member->key, "bind_id")) {
        put_id(part, "\"bind_id\":", member->value, ",");
    } else if (json_is(member->key, "id2") && json_member(member->value, "global").length) {
        put_id(part, "\"id2\":{\"global\":", json_member(member->value, "global"), "},");
    } else {
        return json_is(member->key, "pid");
    }
    return true;
}

static void on_event(void *user, const trace_event *event) {
    rank_trace *part = user;
    const bool is_metadata = event->phase == 'M';
    slices_add(part->slices, event);
    if (is_metadata && json_is(event->name, "process_name")) {
        const uint32_t process = process_of(part, event->pid);
        part->process_names.at[process] = json_text(json_member(event->args, "name"));
    } else if (!is_metadata || !json_is(event->name, "process_sort_index")) {
        const size_t offset = part->kept.text.used;
        /* Also for an event without a pid, which would otherwise share one with other ranks. */
        stagetimer_put_(&part->kept.text, "\"pid\":");
        stagetimer_put_fixed_(&part->kept.text, part->pids_before + process_of(part, event->pid) + 1, 0);
        stagetimer_put_(&part->kept.text, ",");
        part->phase = event->phase;
        stored_event stored = store_text(&part->kept, offset, event, renumber, part);
        stored.has_start = stored.has_start && !is_metadata;
        part->earliest_ns = STAGETIMER_MIN_(part->earliest_ns, stored.has_start ? stored.start_ns : MAX_NS);
        APPEND(part->kept.events, stored);
    }
}

/* From the trace, or else from a file name with "rank3" or "rank-3" in it. NONE if neither says. */
static uint32_t stated_rank(const trace *reader) {
    const char *path = reader->in.file->name;
    int64_t rank = reader->rank;
    for (const char *at = path; reader->rank < 0 && (at = strstr(at, "rank")); at += strlen("rank")) {
        const char *digits = at + strlen("rank") + (at[4] == '-' || at[4] == '_');
        rank = is_digit(*digits) ? strtoll(digits, NULL, 10) : rank;
    }
    return rank >= 0 && rank < NONE ? (uint32_t)rank : NONE;
}

static int by_rank(const void *a, const void *b) {
    const rank_trace *left = a;
    const rank_trace *right = b;
    return COMPARE(left->rank, right->rank);
}

static void assign_ranks(rank_traces all) {
    map taken = {0};
    for (rank_trace *part = all.at; part < all.end; part++) {
        part->rank = stated_rank(part->reader);
        map_text(&taken, word_of(format("%" PRIu32, part->rank)));
        if (part->rank == NONE || map_count(&taken) <= (size_t)(part - all.at)) {
            warn("%s has no rank of its own, so the ranks are numbered from 0 in the order given",
                 part->reader->in.file->name);
            for (part = all.at; part < all.end; part++) {
                part->rank = (uint32_t)(part - all.at);
            }
            return;
        }
    }
    sort(all.at, (size_t)(all.end - all.at), sizeof *all.at, by_rank);
}

/* A trace's wall-clock origin: its base time, or its first event if that is timed from 1970. Or else -1. */
static int64_t origin_of(const rank_trace *part) {
    const bool from_epoch = part->earliest_ns >= EARLIEST_WALL_NS && part->earliest_ns < MAX_NS;
    return part->reader->base_ns >= 0 ? part->reader->base_ns : from_epoch ? part->earliest_ns : -1;
}

/* Sets the shifts, and returns the merged trace's origin, or -1 if no trace has one. */
static int64_t align(rank_traces all) {
    int64_t origin = -1;
    int64_t earliest = INT64_MAX;
    for (const rank_trace *part = all.at; part < all.end; part++) {
        origin = origin < 0 || (origin_of(part) >= 0 && origin_of(part) < origin) ? origin_of(part) : origin;
    }
    for (rank_trace *part = all.at; part < all.end; part++) {
        if (origin_of(part) >= 0) {
            part->shift_ns = STAGETIMER_MAX_(part->reader->base_ns, 0) - origin;
            earliest = STAGETIMER_MIN_(earliest, part->earliest_ns + part->shift_ns);
        }
    }
    for (rank_trace *part = all.at; part < all.end; part++) {
        if (origin_of(part) < 0) {
            part->shift_ns = origin < 0 ? 0 : (earliest < MAX_NS ? earliest : 0) - part->earliest_ns;
            warn("%s has no wall-clock origin (baseTimeNanoseconds), so %s", part->reader->in.file->name,
                 origin < 0 ? "its times stay as they are" : "it starts with the earliest rank");
        }
    }
    return origin;
}

/* Each trace's own keys move into "ranks". */
static sink merged_extras(rank_traces all) {
    sink extras = new_sink();
    const char *device = NULL;
    stagetimer_put_(&extras, "\"displayTimeUnit\":\"ns\",\"ranks\":[");
    for (const rank_trace *part = all.at; part < all.end; part++) {
        stagetimer_put_(&extras, part == all.at ? "{" : ",{");
        stagetimer_put_bytes_(&extras, part->reader->extras.data, part->reader->extras.used);
        stagetimer_put_(&extras, format("\"rank\":%" PRIu32 "}", part->rank));
        device = device ? device : part->reader->device;
    }
    stagetimer_put_(&extras, "],");
    if (device) {
        stagetimer_put_(&extras, "\"stagetimer\":{\"format\":1,\"device\":");
        json_put_string(&extras, device);
        stagetimer_put_(&extras, "},");
    }
    return extras;
}

static void write_merged(rank_traces all, const char *path) {
    const sink extras = merged_extras(all);
    trace_writer writer = writer_open(path, &extras, align(all));
    uint64_t total = 0;
    uint32_t position = 0;
    for (const rank_trace *part = all.at; part < all.end; part++) {
        total += part->kept.events.count;
        for (uint32_t i = 0; i < part->process_names.count; i++) {
            const uint32_t pid = part->pids_before + i + 1;
            writer_name(&writer, pid, NONE,
                        format("rank %" PRIu32 ": %s", part->rank, part->process_names.at[i]));
            writer_event(&writer, format("\"name\":\"process_sort_index\",\"ph\":\"M\",\"pid\":%" PRIu32
                                         ",\"args\":{\"sort_index\":%" PRIu32 "}}",
                                         pid, position++));
        }
    }
    for (const rank_trace *part = all.at; part < all.end; part++) {
        for (uint32_t i = 0; i < part->kept.events.count; i++) {
            stored_event event = part->kept.events.at[i];
            event.start_ns += part->shift_ns;
            writer_stored(&writer, &part->kept, &event);
            if (i % 4096 == 0) {
                progress("writing", writer.events, total);
            }
        }
    }
    writer_close(&writer);
    output_commit();
}

/* Adds each rank's rows that have all of `flags`, the longest first. */
static void gather(timings *stages, rank_traces all, unsigned flags) {
    for (const rank_trace *part = all.at; part < all.end; part++) {
        const stagetimer_op_rows_ *rows = tally_rows(part->ops, STAGETIMER_BY_NAME, STAGETIMER_SORT_CPU);
        for (size_t i = 0; i < rows->count; i++) {
            const stagetimer_op_row_ *row = &rows->items[i];
            const char *name = stagetimer_op_name_(part->ops, row->path);
            const uint64_t host_ns = STAGETIMER_MIN_(row->totals.total_ns, (uint64_t)MAX_NS);
            const uint64_t device_ns = STAGETIMER_MIN_(row->totals.device_ns, (uint64_t)MAX_NS);
            if ((row->totals.flags & flags) != flags) {
                continue;
            }
            if (host_ns || !device_ns) {
                timings_add(stages, name, part->rank, (int64_t)host_ns);
            }
            if (device_ns) {
                timings_add(stages, format("%s (%s)", name, part->ops->device), part->rank,
                            (int64_t)device_ns);
            }
        }
    }
}

static void print_stages(rank_traces all, FILE *stream) {
    static const char *const headings[] = {"Stage", "Ranks",   "Fastest", "",      "Median",
                                           "",      "Slowest", "",        "Spread"};
    timings stages = {0};
    gather(&stages, all, TALLY_STAGE);
    if (!stages.stages.count) {
        gather(&stages, all, 0);
    }
    const unsigned left_aligned = 1U | 1U << 3 | 1U << 5 | 1U << 7;
    stagetimer_table_ table = stagetimer_new_table_(STAGETIMER_COUNT_(headings), left_aligned);
    for (size_t i = 0; i < STAGETIMER_COUNT_(headings); i++) {
        stagetimer_cell_(&table, STAGETIMER_BOLD_, headings[i]);
    }
    for (uint32_t i = 0; i < stages.stages.count; i++) {
        const char *name = format("%s", map_key(&stages.names, i));
        const samples *ranks = timings_sorted(&stages, name);
        const sample shown[] = {ranks->at[0], ranks->at[(ranks->count - 1) / 2], ranks->at[ranks->count - 1]};
        stagetimer_put_fitted_(stagetimer_cell_(&table, STAGETIMER_PLAIN_, ""), name, 55);
        stagetimer_put_fixed_(stagetimer_cell_(&table, STAGETIMER_PLAIN_, ""), ranks->count, 0);
        for (size_t j = 0; j < STAGETIMER_COUNT_(shown); j++) {
            stagetimer_duration_cell_(&table, STAGETIMER_PLAIN_, (uint64_t)shown[j].ns);
            stagetimer_put_fixed_(stagetimer_cell_(&table, STAGETIMER_DIM_, "rank "), shown[j].owner, 0);
        }
        stagetimer_duration_cell_(&table, STAGETIMER_PLAIN_, (uint64_t)(shown[2].ns - shown[0].ns));
    }
    print_table(&table, stream);
}

static exit_status run(char **arguments) {
    const char *path = NULL;
    const option options[] = {{"-o", &path, NULL}, {NULL, NULL, NULL}};
    const size_t count = parse_arguments(&merge_command, arguments, options, 1, SIZE_MAX);
    if (!path) {
        fail("merge needs -o and the file to write; see `stagetimer merge --help`");
    }
    rank_traces all = {allocate(count, sizeof *all.at), NULL};
    all.end = all.at + count;
    for (rank_trace *part = all.at; part < all.end; part++) {
        *part = (rank_trace){.slices = slices_new(), .kept.text = new_sink(), .earliest_ns = MAX_NS};
        if (part > all.at) {
            part->pids_before = part[-1].pids_before + map_count(&part[-1].pids);
            part->ids_before = part[-1].ids_before + map_count(&part[-1].ids);
        }
        part->reader = trace_open(source_open(arguments[part - all.at]));
        output_check(path);
        trace_read(part->reader, on_event, part);
        part->ops = tally(part->slices, part->reader);
        release(part->slices->list.at);
    }
    assign_ranks(all);
    write_merged(all, path);
    print_stages(all, strcmp(path, "-") ? stdout : stderr);
    return EXIT_FINE;
}

const command merge_command = {
    "merge", "Put several ranks' traces on one timeline",
    "Usage: stagetimer merge TRACE... -o OUT\n\n"
    "Aligns the traces by their wall-clock origins, and renumbers processes, flows and async slices so\n"
    "that none collide. Prints the fastest, the median and the slowest rank of each stage.\n\n"
    "  -o OUT  the merged trace; compressed if it ends in .gz, and - is standard output\n\n"
    "Examples:\n"
    "  stagetimer merge logs/*-global-rank*.trace.json.gz -o merged.json.gz\n",
    run};
