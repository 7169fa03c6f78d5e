/* A sorted recording as a Chrome trace. docs/profiles.md describes the format. */
#pragma once
#include "../base/escape.h"
#include "recording.h"

enum { STAGETIMER_TRACE_FORMAT_ = 1, STAGETIMER_DEVICE_TIDS_ = 1 << 30 };

typedef struct {
    const stagetimer_recording_ *recording;
    stagetimer_tree_ *paths; /* a node's `twin` and `ready` become where its head is, and how long */
    const char *pipeline, *device;
    unsigned rank, world_size;
    stagetimer_text_ *out;
    stagetimer_text_ heads; /* for each path, all of an event's text that comes before its start time */
    char place[48];         /* the current track's pid and tid */
    size_t place_length;
    char triples[4 * 1000 + 2]; /* "000" to "999" */
} stagetimer_trace_;

/* What the notes have said so far about the events that follow. */
typedef struct {
    int64_t values[4]; /* by stagetimer_note_ */
    uint32_t depth;    /* of the event that last named its request */
} stagetimer_notes_;

/* Whether shapes are a JSON array of whole numbers and of such arrays, as PyTorch's tools expect them. */
static inline bool stagetimer_is_dims_(const char *text) {
    size_t depth = 0;
    char last = ','; /* '0' after any value */
    for (const char *at = text; *at; at++) {
        const size_t digits = strspn(at, "0123456789");
        if (*at == ' ') {
            continue;
        }
        if (*at == '[' && last != '0' && depth < 16) {
            depth++;
            last = '[';
        } else if (depth && *at == ']' && last != ',') {
            depth--;
            last = '0';
        } else if (depth && *at == ',' && last == '0') {
            last = ',';
        } else if (depth && digits && digits < 16 && last != '0' && (*at != '0' || digits == 1)) {
            at += digits - 1;
            last = '0';
        } else {
            return false;
        }
    }
    return !depth && last == '0';
}

STAGETIMER_COLD_ void stagetimer_put_head_(stagetimer_text_ *out, const char *phase, const char *category,
                                           const char *name) {
    stagetimer_put_(out, ",\n{\"ph\":\"");
    stagetimer_put_(out, phase);
    stagetimer_put_(out, "\",\"cat\":\"");
    stagetimer_put_(out, category);
    stagetimer_put_(out, "\",\"name\":\"");
    stagetimer_put_json_(out, name);
    stagetimer_put_(out, "\",\"ts\":");
}

STAGETIMER_COLD_ void stagetimer_move_to_(stagetimer_trace_ *trace, uint64_t thread, bool device) {
    trace->place_length =
        (size_t)snprintf(trace->place, sizeof trace->place, ",\"pid\":%d,\"tid\":%d", (int)getpid(),
                         (int)(thread % STAGETIMER_DEVICE_TIDS_) + (device ? STAGETIMER_DEVICE_TIDS_ : 0));
}

/* Starts the name of the current track, or of the process. */
STAGETIMER_COLD_ void stagetimer_put_naming_(stagetimer_trace_ *trace, const char *start, const char *name) {
    stagetimer_put_(trace->out, start);
    stagetimer_put_(trace->out, trace->place);
    stagetimer_put_(trace->out, ",\"args\":{\"name\":\"");
    stagetimer_put_json_(trace->out, name);
}

STAGETIMER_COLD_ void stagetimer_put_args_(stagetimer_text_ *out, const stagetimer_name_ *name,
                                           const stagetimer_notes_ *notes, bool has_step, bool announces) {
    static const char *const keys[] = {"", "\"step\":", "\"request\":", "\"batch\":"};
    stagetimer_put_(out, ",\"args\":{");
    const uint64_t start = out->length;
    for (int note = STAGETIMER_NOTE_STEP_; note <= STAGETIMER_NOTE_BATCH_; note++) {
        if (note == STAGETIMER_NOTE_STEP_ ? has_step : announces && notes->values[note]) {
            stagetimer_put_(out, out->length > start ? "," : "");
            stagetimer_put_(out, keys[note]);
            stagetimer_put_signed_(out, notes->values[note]);
        }
    }
    if (name->kind == STAGETIMER_SHAPE_) {
        const char *quote = stagetimer_is_dims_(name->text) ? "" : "\"";
        stagetimer_put_(out, out->length > start ? ",\"Input Dims\":" : "\"Input Dims\":");
        stagetimer_put_(out, quote);
        stagetimer_put_json_(out, name->text);
        stagetimer_put_(out, quote);
    }
    stagetimer_put_(out, "}}");
}

/* Returns whether it gives the next event a step number. */
static inline bool stagetimer_take_note_(stagetimer_notes_ *notes, stagetimer_event_ event) {
    const uint64_t note = event.start >> 10;
    if (note != STAGETIMER_NOTE_STEP_) {
        notes->values[STAGETIMER_NOTE_REQUEST_] = notes->values[STAGETIMER_NOTE_BATCH_] = 0;
        notes->depth = UINT32_MAX;
    }
    notes->values[note] = (int64_t)event.length >> 10;
    return note == STAGETIMER_NOTE_STEP_;
}

/* Nanoseconds as microseconds, three digits at a time. It may write two bytes past the end that it returns.
 */
STAGETIMER_HOT_ char *stagetimer_micros_(const stagetimer_trace_ *trace, char *at, uint64_t ns) {
    uint32_t groups[7];
    size_t count = 0;
    for (; count < 2 || ns; ns /= 1000) {
        groups[count++] = (uint32_t)(ns % 1000);
    }
    const uint32_t first = groups[--count];
    const size_t zeros = (size_t)(first < 100) + (first < 10);
    memcpy(at, trace->triples + 4 * (size_t)first + zeros, 4);
    at += 3 - zeros;
    for (; --count; at += 3) {
        memcpy(at, trace->triples + 4 * (size_t)groups[count], 4);
    }
    *at = '.';
    memcpy(at + 1, trace->triples + 4 * (size_t)groups[0], 4);
    return at + 4;
}

/* A host slice, but for its last brace. This is nearly every byte of a trace, so it is put together right in
 * the sink's block wherever that has room. */
STAGETIMER_HOT_ void stagetimer_put_slice_(const stagetimer_trace_ *trace, const stagetimer_node_ *node,
                                           int64_t start_ns, int64_t end_ns, bool closed) {
    char spare[6 * STAGETIMER_NAME_SIZE_ + 256];
    stagetimer_text_ *out = trace->out;
    char *const line = out->capacity - out->used >= sizeof spare ? out->data + out->used : spare;
    char *at = (char *)memcpy(line, trace->heads.data + node->twin, node->ready) + node->ready;
    at = stagetimer_micros_(trace, at, (uint64_t)start_ns);
    memcpy(at, ",\"dur\":", 8);
    at = stagetimer_micros_(trace, at + 7, (uint64_t)(end_ns - start_ns));
    memcpy(at, trace->place, sizeof trace->place);
    at[trace->place_length] = '}';
    const size_t length = (size_t)(at - line) + trace->place_length + closed;
    if (line == spare) {
        stagetimer_put_bytes_(out, spare, length);
    } else {
        out->used += length;
        out->length += length;
    }
}

STAGETIMER_BULK_ void stagetimer_put_track_(const stagetimer_trace_ *trace, const stagetimer_track_ *track) {
    const stagetimer_recording_ *recording = trace->recording;
    stagetimer_notes_ notes = {{0}, 0};
    bool has_step = false;
    for (size_t i = 0; i < track->count && !trace->out->error; i++) {
        const uint32_t path = stagetimer_event_path_(track->events[i]);
        const stagetimer_node_ *node = &trace->paths->nodes[path];
        int64_t start = 0;
        int64_t end = 0;
        if (!path) {
            has_step = stagetimer_take_note_(&notes, track->events[i]) || has_step;
            continue;
        }
        notes.depth = notes.depth == UINT32_MAX ? node->depth : notes.depth;
        const bool announces = node->depth <= notes.depth && (notes.values[STAGETIMER_NOTE_REQUEST_] ||
                                                              notes.values[STAGETIMER_NOTE_BATCH_]);
        if (stagetimer_event_ends_(recording, track->events[i], &start, &end)) {
            const bool has_args = has_step || announces || node->name->kind == STAGETIMER_SHAPE_;
            stagetimer_put_slice_(trace, node, stagetimer_recorded_ns_(recording, start),
                                  stagetimer_recorded_ns_(recording, end), !has_args);
            if (has_args) {
                stagetimer_put_args_(trace->out, node->name, &notes, has_step, announces);
            }
        }
        has_step = false;
    }
}

/* An event that is not a host slice. Its time is followed by `key` and a number; the caller closes it. */
STAGETIMER_COLD_ void stagetimer_put_event_(stagetimer_trace_ *trace, const char *phase, const char *category,
                                            const char *name, int64_t ns, const char *key, uint64_t value,
                                            int decimals) {
    stagetimer_put_head_(trace->out, phase, category, name);
    stagetimer_put_fixed_(trace->out, (uint64_t)ns, 3);
    stagetimer_put_(trace->out, key);
    stagetimer_put_fixed_(trace->out, value, decimals);
    stagetimer_put_(trace->out, trace->place);
}

static inline int64_t stagetimer_clipped_ns_(const stagetimer_recording_ *recording, uint64_t ticks) {
    const int64_t since = (int64_t)(ticks - recording->origin);
    return stagetimer_recorded_ns_(recording, STAGETIMER_MAX_(STAGETIMER_MIN_(since, recording->length), 0));
}

/* Each host thread has a device track, and an arrow from each scope to its time there. */
static inline void stagetimer_put_slices_(stagetimer_trace_ *trace) {
    const stagetimer_recording_ *recording = trace->recording;
    for (size_t i = 0; i < recording->slice_count; i++) {
        const stagetimer_slice_ *slice = &recording->slices[i];
        if (!slice->path) {
            continue;
        }
        const char *name = trace->paths->nodes[slice->path].name->plain->text;
        const int64_t host_ns = stagetimer_clipped_ns_(recording, slice->host_start);
        stagetimer_move_to_(trace, slice->thread, true);
        if (!i || slice->thread != slice[-1].thread) {
            stagetimer_put_naming_(trace, ",\n{\"ph\":\"M\",\"name\":\"thread_name\"",
                                   trace->device ? trace->device : "device");
            stagetimer_put_(trace->out, "\"}}");
        }
        stagetimer_put_event_(trace, "X", "device", name, slice->at_ns, ",\"dur\":", (uint64_t)slice->ns, 3);
        stagetimer_put_(trace->out, "}");
        stagetimer_move_to_(trace, slice->thread, false);
        stagetimer_put_event_(trace, "s", "device", name, host_ns, ",\"id\":", i + 1, 0);
        stagetimer_put_(trace->out, "}");
        stagetimer_move_to_(trace, slice->thread, true);
        stagetimer_put_event_(trace, "f", "device", name, slice->at_ns, ",\"bp\":\"e\",\"id\":", i + 1, 0);
        stagetimer_put_(trace->out, "}");
    }
}

static inline void stagetimer_put_crossings_(stagetimer_trace_ *trace) {
    const stagetimer_recording_ *recording = trace->recording;
    stagetimer_move_to_(trace, 0, false);
    for (size_t i = 0; i < recording->crossing_count; i++) {
        const stagetimer_crossing_ *span = &recording->crossings[i];
        const uint64_t id = recording->slice_count + i + 1;
        stagetimer_put_event_(trace, "b", "span", span->name->text,
                              stagetimer_clipped_ns_(recording, span->start), ",\"id\":", id, 0);
        if (span->request) {
            stagetimer_put_(trace->out, ",\"args\":{\"request\":");
            stagetimer_put_count_(trace->out, span->request);
            stagetimer_put_(trace->out, span->id ? ",\"request_id\":\"" : "");
            stagetimer_put_json_(trace->out, span->id ? span->id : "");
            stagetimer_put_(trace->out, span->id ? "\"}" : "}");
        }
        stagetimer_put_(trace->out, "}");
        stagetimer_put_event_(trace, "e", "span", span->name->text,
                              stagetimer_clipped_ns_(recording, span->end), ",\"id\":", id, 0);
        stagetimer_put_(trace->out, "}");
    }
}

STAGETIMER_COLD_ void stagetimer_put_trace_(stagetimer_trace_ *trace) {
    const stagetimer_recording_ *recording = trace->recording;
    stagetimer_text_ *out = trace->out;
    char part[256];
    for (size_t value = 0; value < 1000; value++) {
        stagetimer_digits_(part + 8, 1000 + value, 0);
        memcpy(trace->triples + 4 * value, part + 5, 3);
    }
    for (uint32_t at = 2; at < trace->paths->count; at++) {
        stagetimer_node_ *node = &trace->paths->nodes[at];
        node->twin = (uint32_t)trace->heads.length;
        stagetimer_put_head_(&trace->heads, "X", node->name->kind == STAGETIMER_STAGE_ ? "stage" : "op",
                             node->name->plain->text);
        node->ready = (uint32_t)trace->heads.length - node->twin;
    }
    out->error = out->error ? out->error : trace->heads.error;
    snprintf(part, sizeof part,
             "{\"displayTimeUnit\":\"ns\",\"baseTimeNanoseconds\":%llu,\"distributedInfo\":{\"rank\":%u,"
             "\"world_size\":%u},\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\"",
             (unsigned long long)recording->wall_ns, trace->rank, trace->world_size);
    stagetimer_move_to_(trace, 0, false);
    stagetimer_put_naming_(trace, part, trace->pipeline);
    snprintf(part, sizeof part, " (rank %u)\"}}", trace->rank);
    stagetimer_put_(out, part);
    for (size_t i = 0; i < recording->track_count; i++) {
        stagetimer_move_to_(trace, recording->tracks[i].thread, false);
        stagetimer_put_naming_(trace, ",\n{\"ph\":\"M\",\"name\":\"thread_name\"",
                               recording->tracks[i].name[0] ? recording->tracks[i].name : "thread");
        stagetimer_put_(out, "\"}}");
        stagetimer_put_track_(trace, &recording->tracks[i]);
    }
    stagetimer_put_slices_(trace);
    stagetimer_put_crossings_(trace);
    snprintf(part, sizeof part, "\n],\"stagetimer\":{\"format\":%d,\"dropped_events\":%llu%s",
             STAGETIMER_TRACE_FORMAT_, (unsigned long long)recording->dropped,
             trace->device ? ",\"device\":\"" : "");
    stagetimer_put_(out, part);
    stagetimer_put_json_(out, trace->device ? trace->device : "");
    stagetimer_put_(out, trace->device ? "\"}}\n" : "}}\n");
    free(trace->heads.data);
}
