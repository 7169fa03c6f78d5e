/* A sorted recording as a Chrome trace. docs/outputs.md describes the format. */
#pragma once
#include "trace_track.h"

enum { STAGETIMER_TRACE_FORMAT_ = 1 };

/* A device's track has this in its tid, the device's number in the next six bits, and its thread's below
 * those. The tracks of found kernels count up from where a last device's would. */
enum {
    STAGETIMER_DEVICE_TID_ = 1 << 30,
    STAGETIMER_THREAD_TID_BITS_ = 24,
    STAGETIMER_KERNEL_TID_ = STAGETIMER_DEVICE_TID_ + (63 << STAGETIMER_THREAD_TID_BITS_)
};

STAGETIMER_COLD_ void stagetimer_move_to_tid_(stagetimer_track_writer_ *writer, uint64_t tid) {
    stagetimer_text_ place = stagetimer_buffer_text_(writer->place, sizeof writer->place);
    stagetimer_putf_(&place, ",\"pid\":%d,\"tid\":%ju", writer->pid, tid);
    writer->place_length = stagetimer_terminate_(&place);
}

static inline void stagetimer_move_to_(stagetimer_track_writer_ *writer, uint64_t thread,
                                       const stagetimer_device_time_ *on_device) {
    stagetimer_move_to_tid_(writer, on_device ? STAGETIMER_DEVICE_TID_ +
                                                    (on_device->device % 63 << STAGETIMER_THREAD_TID_BITS_) +
                                                    thread % (1 << STAGETIMER_THREAD_TID_BITS_)
                                              : thread % STAGETIMER_DEVICE_TID_);
}

/* Names the current track, and leaves the name's quotes open. */
STAGETIMER_COLD_ void stagetimer_name_track_(const stagetimer_track_writer_ *writer, const char *name) {
    stagetimer_putf_(writer->out, ",\n{\"ph\":\"M\",\"name\":\"thread_name\"%s,\"args\":{\"name\":\"%s<json>",
                     writer->place, name);
}

/* Starts an event that is not a host slice. */
STAGETIMER_COLD_ void stagetimer_put_head_(const stagetimer_track_writer_ *writer, char phase,
                                           const char *category, const char *name, int64_t ns) {
    stagetimer_putf_(writer->out, ",\n{\"ph\":\"%c\",\"cat\":\"%s\",\"name\":\"%s<json>\",\"ts\":%ju<us>",
                     phase, category, name, (uint64_t)ns);
}

static inline int64_t stagetimer_clipped_ns_(const stagetimer_recorded_ *recorded, uint64_t ticks) {
    const int64_t since = (int64_t)(ticks - recorded->origin_ticks);
    return stagetimer_recorded_ns_(recorded,
                                   STAGETIMER_MAX_(STAGETIMER_MIN_(since, recorded->length_ticks), 0));
}

/* The devices' tracks, with an arrow from each scope to its time there. */
static inline void stagetimer_put_slices_(stagetimer_track_writer_ *writer, const char *device) {
    const stagetimer_recorded_ *recorded = writer->recorded;
    for (size_t i = 0; i < recorded->slice_count; i++) {
        const stagetimer_device_time_ *time = &recorded->slices[i].time;
        const stagetimer_device_time_ *before = &recorded->slices[i ? i - 1 : 0].time;
        if (!time->path) {
            continue;
        }
        const char *name = writer->paths->nodes[time->path].name->plain->text;
        stagetimer_move_to_(writer, time->thread, time);
        if (!i || time->thread != before->thread || time->device != before->device) {
            stagetimer_name_track_(writer, device ? device : "device");
            stagetimer_putf_(writer->out, time->device ? ":%u\"}}" : "\"}}", time->device);
        }
        stagetimer_put_head_(writer, 'X', "device", name, time->at_ns);
        stagetimer_putf_(writer->out, ",\"dur\":%ju<us>%s}", (uint64_t)time->ns, writer->place);
        stagetimer_move_to_(writer, time->thread, NULL);
        stagetimer_put_head_(writer, 's', "device", name, stagetimer_clipped_ns_(recorded, time->host_ticks));
        stagetimer_putf_(writer->out, ",\"id\":%zu%s}", i + 1, writer->place);
        stagetimer_move_to_(writer, time->thread, time);
        stagetimer_put_head_(writer, 'f', "device", name, time->at_ns);
        stagetimer_putf_(writer->out, ",\"bp\":\"e\",\"id\":%zu%s}", i + 1, writer->place);
    }
}

static inline void stagetimer_put_spans_(stagetimer_track_writer_ *writer) {
    const stagetimer_recorded_ *recorded = writer->recorded;
    stagetimer_text_ *out = writer->out;
    for (size_t i = 0; i < recorded->span_count; i++) {
        const stagetimer_recorded_span_ *span = &recorded->spans[i];
        const size_t id = recorded->slice_count + i + 1;
        stagetimer_move_to_(writer, span->thread, NULL);
        stagetimer_put_head_(writer, 'b', "span", span->name->text,
                             stagetimer_clipped_ns_(recorded, span->start_ticks));
        stagetimer_putf_(out, ",\"id\":%zu%s", id, writer->place);
        if (span->request) {
            stagetimer_putf_(out, ",\"args\":{\"request\":%ju", span->request);
            if (span->id) {
                stagetimer_putf_(out, ",\"request_id\":\"%s<json>\"", span->id);
            }
            if (span->labels) {
                stagetimer_put_(out, ",\"labels\":");
                stagetimer_put_labels_json_(out, span->labels);
            }
        }
        stagetimer_put_(out, span->request ? "}}" : "}");
        stagetimer_put_head_(writer, 'e', "span", span->name->text,
                             stagetimer_clipped_ns_(recorded, span->end_ticks));
        stagetimer_putf_(out, ",\"id\":%zu%s}", id, writer->place);
    }
}

STAGETIMER_COLD_ void stagetimer_put_trace_(stagetimer_text_ *out, const stagetimer_result_ *result) {
    const stagetimer_recorded_ *recorded = result->recorded;
    stagetimer_track_writer_ *writer = (stagetimer_track_writer_ *)calloc(1, sizeof *writer);
    if (!writer) {
        stagetimer_fail_text_(out, ENOMEM);
        return;
    }
    stagetimer_init_track_writer_(writer, out, result);
    stagetimer_move_to_(writer, 0, NULL);
    stagetimer_putf_(out,
                     "{\"displayTimeUnit\":\"ns\",\"baseTimeNanoseconds\":%ju,\"distributedInfo\":{\"rank\":%"
                     "u,\"world_size\":%u},"
                     "\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\"%s,\"args\":{\"name\":\"%s<"
                     "json> (rank %u)\"}}",
                     recorded->wall_ns, result->rank, result->world_size, writer->place, result->pipeline,
                     result->rank);
    for (size_t i = 0; i < recorded->track_count; i++) {
        stagetimer_move_to_(writer, recorded->tracks[i].thread, NULL);
        stagetimer_name_track_(writer, recorded->tracks[i].name[0] ? recorded->tracks[i].name : "thread");
        stagetimer_put_(out, "\"}}");
        stagetimer_put_track_(writer, &recorded->tracks[i]);
    }
    stagetimer_put_slices_(writer, result->ops->device);
    stagetimer_put_spans_(writer);
    if (recorded->put_kernels) {
        recorded->put_kernels(writer);
    }
    stagetimer_putf_(out, "\n],\"stagetimer\":{\"format\":%d,\"dropped_events\":%ju",
                     STAGETIMER_TRACE_FORMAT_, recorded->dropped);
    stagetimer_put_(out, recorded->lacks_beginning ? ",\"beginning_forgotten\":true" : "");
    stagetimer_putf_(out, result->ops->device ? ",\"device\":\"%s<json>\"}}\n" : "}}\n", result->ops->device);
    free(writer->heads.data);
    free(writer->texts);
    free(writer);
}
