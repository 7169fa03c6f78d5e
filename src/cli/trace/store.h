/* Events that are kept to be written again at other times, and the frame of a trace file around them. */
#pragma once
#include "trace.h"

typedef struct {
    int64_t start_ns, duration_ns;
    size_t offset; /* of its other members in the store's text, which end in NUL */
    char phase;
    bool has_start, has_duration;
} stored_event;

typedef struct {
    sink text;
    LIST(stored_event) events;
} store;

/* Returns true to leave a member out, after putting any other in its place, with a comma after it. */
typedef bool member_rewriter(void *user, const json_cursor *member);

/* Keeps every member as it is, except the times and those that `rewrite` takes. The event starts at `offset`
 * in the text, so the caller may have put members of its own first. */
stored_event store_text(store *kept, size_t offset, const trace_event *event, member_rewriter *rewrite,
                        void *user);

typedef struct {
    sink *out;
    uint64_t events;
} trace_writer;

/* `extras` are members with a comma after each. A negative base time is left out. */
trace_writer writer_open(const char *path, const sink *extras, int64_t base_ns);
/* Starts an event with `members`, and returns the sink for the rest, which includes the closing brace. */
sink *writer_event(trace_writer *writer, const char *members);
void writer_stored(trace_writer *writer, const store *kept, const stored_event *event);
/* Names a process, or a thread of it unless `tid` is NONE. */
void writer_name(trace_writer *writer, uint32_t pid, uint32_t tid, const char *name);
void writer_close(trace_writer *writer);
