/* One thread's track of a Chrome trace: its slices, counts, gauges and marks. */
#pragma once
#include "../core/labels.h"
#include "recording.h"

/* What the notes have said about the events that follow. */
typedef struct {
    uint64_t request, batch;
    uint32_t depth; /* of the event that last named those; deeper ones do not repeat them */
    bool had_owner; /* so an event for no request must say so, or it would seem to have its parent's */
    /* For the next event only: */
    bool has_step;
    int64_t step;
    const stagetimer_name_ *labels;
    double amount;
} stagetimer_notes_;

/* For each path. */
typedef struct {
    uint32_t head_at, head_length; /* all of an event's text that comes before its start time */
    bool holds_counts;
} stagetimer_path_text_;

typedef struct stagetimer_track_writer_ {
    const stagetimer_recorded_ *recorded;
    const stagetimer_tree_ *paths;
    stagetimer_text_ *out;
    stagetimer_text_ heads;
    stagetimer_path_text_ *texts;
    int pid;
    char place[48]; /* the current track's pid and tid */
    size_t place_length;
    char triples[4 * 1000 + 2]; /* "000" to "999" */
    struct {
        uint32_t path;
        int64_t end_ticks;
    } last_at_depth[STAGETIMER_MAX_FRAMES_ + 2];
} stagetimer_track_writer_;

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

/* Writes nanoseconds as microseconds, and returns the end. Two bytes past the end may be overwritten. */
STAGETIMER_ALWAYS_INLINE_ char *stagetimer_micros_(const stagetimer_track_writer_ *writer, char *at,
                                                   uint64_t ns) {
    uint32_t groups[7];
    size_t count = 0;
    for (; count < 2 || ns; ns /= 1000) {
        groups[count++] = (uint32_t)(ns % 1000);
    }
    const uint32_t first = groups[--count];
    const size_t zeros = (size_t)(first < 100) + (first < 10);
    memcpy(at, writer->triples + 4 * (size_t)first + zeros, 4);
    at += 3 - zeros;
    for (; --count; at += 3) {
        memcpy(at, writer->triples + 4 * (size_t)groups[count], 4);
    }
    *at = '.';
    memcpy(at + 1, writer->triples + 4 * (size_t)groups[0], 4);
    return at + 4;
}

/* A host slice, but for its last brace unless it is `closed`. This is nearly every byte of a trace, so it is
 * put together right in the sink's block wherever that has room. */
STAGETIMER_HOT_ void stagetimer_put_slice_(const stagetimer_track_writer_ *writer, uint32_t path,
                                           int64_t start_ns, int64_t end_ns, bool closed) {
    char spare[6 * STAGETIMER_NAME_SIZE_ + 256];
    const stagetimer_path_text_ *text = &writer->texts[path];
    stagetimer_text_ *out = writer->out;
    char *const line = out->capacity - out->used >= sizeof spare ? out->data + out->used : spare;
    char *at =
        (char *)memcpy(line, writer->heads.data + text->head_at, text->head_length) + text->head_length;
    at = stagetimer_micros_(writer, at, (uint64_t)start_ns);
    memcpy(at, ",\"dur\":", 8);
    at = stagetimer_micros_(writer, at + 7, (uint64_t)(end_ns - start_ns));
    memcpy(at, writer->place, sizeof writer->place);
    at[writer->place_length] = '}';
    const size_t length = (size_t)(at - line) + writer->place_length + closed;
    if (line == spare) {
        stagetimer_put_bytes_(out, spare, length);
    } else {
        out->used += length;
        out->length += length;
    }
}

static inline double stagetimer_note_amount_(stagetimer_event_ note) {
    const uint64_t bits = stagetimer_note_value_(note);
    double amount;
    memcpy(&amount, &bits, sizeof amount);
    return amount;
}

STAGETIMER_NOINLINE_ void stagetimer_take_note_(stagetimer_notes_ *notes, stagetimer_event_ note) {
    const stagetimer_note_ kind = stagetimer_note_kind_(note);
    const uint64_t value = stagetimer_note_value_(note);
    if (kind == STAGETIMER_NOTE_STEP_) {
        notes->has_step = true;
        notes->step = (int64_t)value;
    } else if (kind == STAGETIMER_NOTE_LABELS_) {
        notes->labels = (const stagetimer_name_ *)(uintptr_t)value; /* NOLINT(performance-no-int-to-ptr) */
    } else if (kind == STAGETIMER_NOTE_AMOUNT_) {
        notes->amount = stagetimer_note_amount_(note);
    } else if (kind != STAGETIMER_NOTE_SUSPENDED_) {
        notes->request = kind == STAGETIMER_NOTE_REQUEST_ ? value : 0;
        notes->batch = kind == STAGETIMER_NOTE_BATCH_ ? value : 0;
        notes->depth = UINT32_MAX;
        notes->had_owner = notes->had_owner || value;
    }
}

/* The sums of the counts right inside the slice that is event number `slice`, and ends at `end_ticks`. */
STAGETIMER_COLD_ void stagetimer_put_counts_(const stagetimer_track_writer_ *writer,
                                             const stagetimer_track_ *track, size_t slice, int64_t end_ticks,
                                             uint64_t args_start) {
    const stagetimer_node_ *nodes = writer->paths->nodes;
    const uint32_t path = stagetimer_event_node_(track->events[slice]);
    stagetimer_tree_ sums = stagetimer_new_tree_(sizeof(double));
    for (size_t i = slice + 1; i < track->count; i++) {
        const stagetimer_node_ *node = &nodes[stagetimer_event_node_(track->events[i])];
        int64_t start = 0;
        int64_t end = 0;
        const bool is_recorded =
            node->name && stagetimer_event_ends_(writer->recorded, track->events[i], &start, &end);
        if (node->name && (node->depth <= nodes[path].depth || start > end_ticks)) {
            break;
        }
        if (is_recorded && node->parent == path && node->name->kind == STAGETIMER_COUNT_VALUE_) {
            const uint32_t at = stagetimer_child_(&sums, STAGETIMER_ROOT_, node->name);
            stagetimer_fail_text_(writer->out, at ? 0 : ENOMEM);
            if (at) {
                ((double *)sums.items)[at] += stagetimer_note_amount_(track->events[i - 1]);
            }
        }
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < sums.count; at++) {
        stagetimer_putf_(writer->out, "%s%s\"%s<json>\":%g%s", stagetimer_comma_(writer->out, args_start),
                         at == STAGETIMER_FIRST_NODE_ ? "\"counts\":{" : "", sums.nodes[at].name->text,
                         ((const double *)sums.items)[at], at + 1 == sums.count ? "}" : "");
    }
    stagetimer_free_tree_(&sums);
}

/* The names of a path, outermost first. */
STAGETIMER_COLD_ void stagetimer_put_path_(stagetimer_text_ *out, const stagetimer_tree_ *paths,
                                           uint32_t path) {
    const stagetimer_node_ *node = &paths->nodes[path];
    if (node->parent != STAGETIMER_ROOT_) {
        stagetimer_put_path_(out, paths, node->parent);
    }
    stagetimer_putf_(out, "%s\"%s<json>\"", node->parent != STAGETIMER_ROOT_ ? "," : "",
                     node->name->plain->text);
}

/* Opens a slice's arguments, with all but its counts. Returns where they start. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_put_args_(const stagetimer_track_writer_ *writer,
                                                   const stagetimer_node_ *node,
                                                   const stagetimer_notes_ *notes, bool names_request,
                                                   bool is_orphan) {
    stagetimer_text_ *out = writer->out;
    stagetimer_put_(out, ",\"args\":{");
    const uint64_t start = out->length;
    if (notes->has_step) {
        stagetimer_putf_(out, "\"step\":%jd", notes->step);
    }
    if (names_request) {
        stagetimer_putf_(out, "%s\"%s\":%ju", stagetimer_comma_(out, start),
                         notes->batch ? "batch" : "request", notes->batch + notes->request);
    }
    if (notes->labels) {
        stagetimer_putf_(out, "%s\"labels\":", stagetimer_comma_(out, start));
        stagetimer_put_labels_json_(out, notes->labels);
    }
    if (node->name->kind == STAGETIMER_SHAPE_) {
        const char *quote = stagetimer_is_dims_(node->name->text) ? "" : "\"";
        stagetimer_putf_(out, "%s\"Input Dims\":%s%s<json>%s", stagetimer_comma_(out, start), quote,
                         node->name->text, quote);
    }
    if (is_orphan) {
        stagetimer_putf_(out, "%s\"stack\":[", stagetimer_comma_(out, start));
        stagetimer_put_path_(out, writer->paths, node->parent);
        stagetimer_put_(out, "]");
    }
    return start;
}

/* A gauge is written as a counter track. A mark is an instant, and so is a count outside any slice. */
STAGETIMER_COLD_ void stagetimer_put_value_event_(const stagetimer_track_writer_ *writer,
                                                  const stagetimer_name_ *name, double amount, int64_t ns) {
    const bool is_gauge = name->kind == STAGETIMER_GAUGE_VALUE_;
    stagetimer_putf_(writer->out, ",\n{\"ph\":%s\",\"name\":\"%s<json>\",\"ts\":%ju<us>%s",
                     is_gauge                               ? "\"C\",\"cat\":\"gauge"
                     : name->kind == STAGETIMER_MARK_VALUE_ ? "\"i\",\"s\":\"t\",\"cat\":\"mark"
                                                            : "\"i\",\"s\":\"t\",\"cat\":\"count",
                     name->text, (uint64_t)ns, writer->place);
    if (is_gauge) {
        stagetimer_putf_(writer->out, ",\"args\":{\"value\":%g}", amount);
    } else if (name->kind == STAGETIMER_COUNT_VALUE_) {
        stagetimer_putf_(writer->out, ",\"args\":{\"counts\":{\"%s<json>\":%g}}", name->text, amount);
    }
    stagetimer_put_(writer->out, "}");
}

/* Event number `i`, which is not a note. */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_put_event_(stagetimer_track_writer_ *writer,
                                                     const stagetimer_track_ *track, size_t i,
                                                     const stagetimer_notes_ *notes) {
    const uint32_t path = stagetimer_event_node_(track->events[i]);
    const stagetimer_node_ *node = &writer->paths->nodes[path];
    int64_t start = 0;
    int64_t end = 0;
    if (!stagetimer_event_ends_(writer->recorded, track->events[i], &start, &end)) {
        return;
    }
    const bool is_enclosed = writer->last_at_depth[node->depth - 1].path == node->parent &&
                             start <= writer->last_at_depth[node->depth - 1].end_ticks;
    const int64_t start_ns = stagetimer_recorded_ns_(writer->recorded, start);
    if (STAGETIMER_RARELY_(stagetimer_is_value_(node->name))) {
        if (node->name->kind != STAGETIMER_COUNT_VALUE_ || !is_enclosed) {
            stagetimer_put_value_event_(writer, node->name, notes->amount, start_ns);
        }
        return;
    }
    const bool is_orphan = !is_enclosed && node->parent != STAGETIMER_ROOT_;
    const bool names_request =
        node->depth <= notes->depth && (notes->request || notes->batch || (notes->had_owner && is_enclosed));
    const bool holds_counts = writer->texts[path].holds_counts;
    const bool has_args = notes->has_step || notes->labels || names_request || is_orphan || holds_counts ||
                          node->name->kind == STAGETIMER_SHAPE_;
    writer->last_at_depth[node->depth].path = path;
    writer->last_at_depth[node->depth].end_ticks = end;
    stagetimer_put_slice_(writer, path, start_ns, stagetimer_recorded_ns_(writer->recorded, end), !has_args);
    if (has_args) {
        const uint64_t args_start = stagetimer_put_args_(writer, node, notes, names_request, is_orphan);
        if (holds_counts) {
            stagetimer_put_counts_(writer, track, i, end, args_start);
        }
        stagetimer_put_(writer->out, "}}");
    }
}

STAGETIMER_HOT_ void stagetimer_put_track_(stagetimer_track_writer_ *writer, const stagetimer_track_ *track) {
    stagetimer_notes_ notes = {0, 0, 0, false, false, 0, NULL, 0};
    memset(writer->last_at_depth, 0, sizeof writer->last_at_depth);
    for (size_t i = 0; i < track->count && !writer->out->error; i++) {
        const uint32_t path = stagetimer_event_node_(track->events[i]);
        if (!path) {
            stagetimer_take_note_(&notes, track->events[i]);
            continue;
        }
        notes.depth = notes.depth == UINT32_MAX ? writer->paths->nodes[path].depth : notes.depth;
        stagetimer_put_event_(writer, track, i, &notes);
        notes.has_step = false;
        notes.labels = NULL;
    }
}

/* Readies a zeroed writer. Without memory, `out` fails. The caller frees `heads.data` and `texts`. */
static inline void stagetimer_init_track_writer_(stagetimer_track_writer_ *writer, stagetimer_text_ *out,
                                                 const stagetimer_result_ *result) {
    const stagetimer_tree_ *paths = &result->ops->tree;
    char digits[8];
    writer->recorded = result->recorded;
    writer->paths = paths;
    writer->out = out;
    writer->pid = stagetimer_pid_();
    writer->heads = stagetimer_heap_text_();
    writer->texts = (stagetimer_path_text_ *)calloc(paths->count + 1, sizeof *writer->texts);
    for (size_t value = 0; value < 1000; value++) {
        memcpy(writer->triples + 4 * value, stagetimer_digits_(digits + sizeof digits, 1000 + value, 0) + 1,
               3);
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; writer->texts && at < paths->count; at++) {
        const stagetimer_name_ *name = paths->nodes[at].name;
        writer->texts[at].head_at = (uint32_t)writer->heads.length;
        stagetimer_putf_(&writer->heads, ",\n{\"ph\":\"X\",\"cat\":\"%s\",\"name\":\"%s<json>\",\"ts\":",
                         name->kind == STAGETIMER_STAGE_ ? "stage" : "op", name->plain->text);
        writer->texts[at].head_length = (uint32_t)writer->heads.length - writer->texts[at].head_at;
        writer->texts[paths->nodes[at].parent].holds_counts |= name->kind == STAGETIMER_COUNT_VALUE_;
    }
    stagetimer_fail_text_(out, writer->texts ? writer->heads.error : ENOMEM);
}
