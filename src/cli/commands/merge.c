/* `stagetimer merge`: several ranks' traces on one timeline. A trace may give its origin and rank after
 * its events, so all are read before any is written. */
#include "command.h"
#include "src/cli/io/output.h"
#include "src/cli/trace/store.h"
#include "src/cli/trace/stragglers.h"
#include "src/cli/trace/twins.h"

/* The year 2001: an earlier time is not from the wall clock. */
#define EARLIEST_WALL_NS INT64_C(1000000000000000000)

typedef struct {
    trace *reader;
    profile *profile;
    store kept;
    LIST(event_place) places; /* one for each kept event */
    map pids, ids;
    map *words;                       /* the threads and names in `places`, which all the traces share */
    uint32_t pids_before, ids_before; /* how many the traces before this one took */
    LIST(const char *) process_names;
    char phase; /* of the event being stored */
    int64_t earliest_ns, shift_ns;
    uint32_t rank, position; /* on the command line */
    uint32_t twin;           /* the position of the other producer's trace of the same process, or NONE */
    uint32_t shared_process; /* which of this trace's processes its twin has too */
    uint32_t shared_pid;     /* that process's id in the merged trace, if the twin names it; or else 0 */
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
    profile_add(part->profile, event);
    if (is_metadata && json_is(event->name, "process_name")) {
        const uint32_t number = process_of(part, event->pid);
        part->process_names.at[number] = json_text(json_member(event->args, "name"));
    } else if (!is_metadata || !json_is(event->name, "process_sort_index")) {
        part->phase = event->phase;
        stored_event stored = store_text(&part->kept, part->kept.text.used, event, renumber, part);
        stored.has_start = stored.has_start && !is_metadata;
        APPEND(part->kept.events, stored);
        APPEND(part->places, place_of(event, process_of(part, event->pid), part->words));
    }
}

/* A stray time would become the origin, or stretch the timeline over years. */
static void leave_out_strays(rank_trace *part) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < part->kept.events.count; i++) {
        const stored_event event = part->kept.events.at[i];
        if (!event.has_start ||
            !is_stray(&part->reader->times, event.start_ns, event.start_ns + event.duration_ns)) {
            part->earliest_ns = STAGETIMER_MIN_(part->earliest_ns, event.has_start ? event.start_ns : MAX_NS);
            part->places.at[count] = part->places.at[i];
            part->kept.events.at[count++] = event;
        }
    }
    const uint32_t strays = part->kept.events.count - count;
    if (strays) {
        warn("%s: leaving %u stray event%s out of the merged trace", part->reader->in.file->name, strays,
             plural(strays));
    }
    part->kept.events.count = part->places.count = count;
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
    return left->rank != right->rank ? COMPARE(left->rank, right->rank)
                                     : COMPARE(left->position, right->position);
}

/* Which process of another producer's trace has our trace's process id, or NONE. Ranks in containers may
 * share an id, so their numbers must not differ either. */
static uint32_t find_shared_process(const rank_trace *ours, const rank_trace *theirs) {
    if (!ours->reader->is_ours || theirs->reader->is_ours || !map_count(&ours->pids) ||
        (ours->rank != NONE && theirs->rank != NONE && ours->rank != theirs->rank)) {
        return NONE;
    }
    for (uint32_t i = 0; i < map_count(&theirs->pids); i++) {
        if (!strcmp(map_key(&theirs->pids, i), map_key(&ours->pids, 0))) {
            return i;
        }
    }
    return NONE;
}

static void find_twins(rank_traces all) {
    for (rank_trace *ours = all.at; ours < all.end; ours++) {
        for (rank_trace *theirs = all.at; theirs < all.end && ours->twin == NONE; theirs++) {
            const uint32_t shared = theirs->twin == NONE ? find_shared_process(ours, theirs) : NONE;
            if (shared != NONE) {
                theirs->shared_process = shared;
                theirs->shared_pid = ours->pids_before + 1;
                ours->twin = theirs->position;
                theirs->twin = ours->position;
                ours->rank = theirs->rank = STAGETIMER_MIN_(ours->rank, theirs->rank);
            }
        }
    }
}

static bool follows_its_twin(const rank_trace *part) {
    return part->twin < part->position;
}

static const rank_trace *first_without_own_rank(rank_traces all) {
    map taken = {0};
    for (const rank_trace *part = all.at; part < all.end; part++) {
        const uint32_t known = map_count(&taken);
        const bool is_repeated = map_text(&taken, word_of(format("%u", part->rank))) < known;
        if (part->rank == NONE || (is_repeated && !follows_its_twin(part))) {
            return part;
        }
    }
    return NULL;
}

static void assign_ranks(rank_traces all) {
    find_twins(all);
    const rank_trace *unranked = first_without_own_rank(all);
    if (unranked) {
        uint32_t count = 0;
        for (rank_trace *part = all.at; part < all.end; part++) {
            part->rank = follows_its_twin(part) ? all.at[part->twin].rank : count++;
        }
        warn("%s has no rank of its own, so the ranks are numbered from 0 in the order given",
             unranked->reader->in.file->name);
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

static void shift_events(rank_traces all) {
    for (rank_trace *part = all.at; part < all.end; part++) {
        for (uint32_t i = 0; i < part->kept.events.count; i++) {
            part->kept.events.at[i].start_ns += part->shift_ns;
        }
    }
}

static twin as_twin(const rank_trace *part) {
    return (twin){part->kept.events.at, part->places.at, part->places.count, part->shared_process};
}

static void join_all_twins(rank_traces all) {
    for (const rank_trace *ours = all.at; ours < all.end; ours++) {
        for (const rank_trace *theirs = all.at; theirs < all.end; theirs++) {
            if (ours->twin == theirs->position && theirs->shared_pid) {
                join_twins(as_twin(ours), as_twin(theirs));
            }
        }
    }
}

static bool is_one_rank(rank_traces all) {
    return all.at->rank == all.end[-1].rank;
}

/* Each trace's own keys move into "ranks". The trace of a single rank still says which rank that is. */
static sink merged_extras(rank_traces all) {
    sink extras = new_sink();
    const char *device = NULL;
    stagetimer_put_(&extras, "\"displayTimeUnit\":\"ns\",\"ranks\":[");
    for (const rank_trace *part = all.at; part < all.end; part++) {
        stagetimer_put_(&extras, part == all.at ? "{" : ",{");
        stagetimer_put_bytes_(&extras, part->reader->extras.data, part->reader->extras.used);
        stagetimer_putf_(&extras, "\"rank\":%u}", part->rank);
        device = device ? device : part->reader->device;
    }
    stagetimer_put_(&extras, "],");
    if (is_one_rank(all)) {
        stagetimer_putf_(&extras, "\"distributedInfo\":{\"rank\":%u},", all.at->rank);
    }
    if (device) {
        stagetimer_putf_(&extras, "\"stagetimer\":{\"format\":1,\"device\":\"%s<json>\"},", device);
    }
    return extras;
}

static bool is_named_by_twin(const rank_trace *part, uint32_t number) {
    return part->shared_pid && number == part->shared_process;
}

/* Also for an event without a pid, which would otherwise share one with other ranks. */
static uint32_t merged_pid(const rank_trace *part, uint32_t number) {
    return is_named_by_twin(part, number) ? part->shared_pid : part->pids_before + number + 1;
}

static void write_process_names(trace_writer *writer, rank_traces all) {
    uint32_t position = 0;
    for (const rank_trace *part = all.at; part < all.end; part++) {
        const char *prefix = format("rank %u: ", part->rank);
        for (uint32_t i = 0; i < part->process_names.count; i++) {
            const char *name = part->process_names.at[i];
            if (!is_named_by_twin(part, i)) {
                writer_name(writer, merged_pid(part, i), NONE,
                            starts_with(name, prefix) ? name : format("%s%s", prefix, name));
                sink *out = writer_event(writer, "\"name\":\"process_sort_index\",\"ph\":\"M\"");
                stagetimer_putf_(out, ",\"pid\":%u,\"args\":{\"sort_index\":%u}}", merged_pid(part, i),
                                 position++);
            }
        }
    }
}

/* The members of an event that has moved to another thread, each after a comma. */
static void put_moved_members(sink *out, const char *members, const char *tid) {
    char *object = allocate(strlen(members) + sizeof "{}" + JSON_PADDING, 1);
    snprintf(object, strlen(members) + sizeof "{}", "{%s}", members);
    stagetimer_put_(out, ",");
    for (json_cursor member = json_enter(object); json_next(&member);) {
        if (!json_is(member.key, "tid")) {
            json_put_member(out, &member);
        }
    }
    const bool is_number = *tid > '0' && !tid[strspn(tid, "0123456789")];
    stagetimer_putf_(out, is_number ? "\"tid\":%s" : "\"tid\":\"%s<json>\"", tid);
    release(object);
}

/* An event's process is known only once the twins are, so its text is finished in `scratch`. */
static void write_event(trace_writer *writer, store *scratch, const rank_trace *part, uint32_t number) {
    const event_place where = part->places.at[number];
    stored_event event = part->kept.events.at[number];
    const char *members = part->kept.text.data + event.offset;
    sink *text = &scratch->text;
    event.offset = text->used = 0;
    stagetimer_put_(text, "\"pid\":");
    stagetimer_put_fixed_(text, merged_pid(part, where.process), 0);
    if (where.has_moved) {
        put_moved_members(text, members, map_key(part->words, where.thread));
    } else if (*members) {
        stagetimer_put_(text, ",");
        stagetimer_put_(text, members);
    }
    stagetimer_put_bytes_(text, "", 1);
    writer_stored(writer, scratch, &event);
}

static void write_merged(rank_traces all, const char *path, int64_t origin_ns) {
    const sink extras = merged_extras(all);
    trace_writer writer = writer_open(path, &extras, origin_ns);
    store scratch = {.text = new_sink()};
    uint64_t total = 0;
    for (const rank_trace *part = all.at; part < all.end; part++) {
        total += part->kept.events.count;
    }
    write_process_names(&writer, all);
    for (const rank_trace *part = all.at; part < all.end; part++) {
        for (uint32_t i = 0; i < part->kept.events.count; i++) {
            if (part->places.at[i].role != ROLE_LEFT_OUT) {
                write_event(&writer, &scratch, part, i);
            }
            if (i % 4096 == 0) {
                progress("writing", writer.events, total);
            }
        }
    }
    writer_close(&writer);
}

static void put_ranks(sink *out, rank_traces all, FILE *stream) {
    const size_t count = (size_t)(all.end - all.at);
    if (is_one_rank(all)) {
        stagetimer_putf_(out, "%zu trace%s of one process, as rank %u.\n", count, plural(count),
                         all.at->rank);
        return;
    }
    ranked_profile *ranks = allocate(count, sizeof *ranks);
    for (size_t i = 0; i < count; i++) {
        ranks[i] = (ranked_profile){all.at[i].profile, all.at[i].rank};
    }
    stagetimer_table_ table = straggler_table(ranks, count);
    put_table(out, &table, stream);
}

static void read_part(rank_trace *part, const char *path, const char *output) {
    part->profile = profile_open(input_open(source_open(path)));
    part->reader = part->profile->reader;
    output_check(output);
    trace_read(part->reader, on_event, part);
    profile_finish(part->profile);
    leave_out_strays(part);
    part->rank = stated_rank(part->reader);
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
    map words = {0};
    for (rank_trace *part = all.at; part < all.end; part++) {
        *part = (rank_trace){.kept.text = new_sink(),
                             .words = &words,
                             .earliest_ns = MAX_NS,
                             .position = (uint32_t)(part - all.at),
                             .twin = NONE};
        if (part > all.at) {
            part->pids_before = part[-1].pids_before + map_count(&part[-1].pids);
            part->ids_before = part[-1].ids_before + map_count(&part[-1].ids);
        }
        read_part(part, arguments[part->position], path);
    }
    assign_ranks(all);
    const int64_t origin_ns = align(all);
    shift_events(all);
    join_all_twins(all);
    write_merged(all, path, origin_ns);
    FILE *stream = strcmp(path, "-") ? stdout : stderr;
    sink results = new_report();
    put_ranks(&results, all, stream);
    output_commit(&results, stream);
    return EXIT_FINE;
}

const command merge_command = {
    "merge", "Put several ranks' traces on one timeline",
    "Usage: stagetimer merge TRACE... -o OUT\n\n"
    "Aligns the traces by their wall-clock origins, and renumbers processes, flows and async slices so\n"
    "that none collide. Prints the fastest, the median and the slowest rank of each stage. Our trace and\n"
    "another profiler's of the same process are one rank, with that profiler's ops inside our stages.\n\n"
    "  -o OUT  the merged trace; compressed if it ends in .gz, and - is standard output\n\n"
    "Examples:\n"
    "  stagetimer merge logs/*-global-rank*.trace.json.gz -o merged.json.gz\n",
    run};
