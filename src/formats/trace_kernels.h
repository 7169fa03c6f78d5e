/* Found kernels in a Chrome trace: a track for each device and stream, and an arrow from each kernel's scope.
 */
#pragma once
#include "trace.h"

#ifdef STAGETIMER_CUDA
/* A track cannot hold slices that overlap, as a graph's branches may. So a stream gets more rows when it
 * needs them. */
typedef struct {
    size_t count;
    uint32_t tracks; /* of all streams so far */
    struct {
        uint32_t track;
        int64_t free_at_ns;
    } rows[128]; /* as many kernels as a GPU runs at once */
} stagetimer_stream_rows_;

/* Finds the kernel a row, and returns its track. */
static inline uint32_t stagetimer_track_for_(stagetimer_track_writer_ *writer,
                                             stagetimer_stream_rows_ *stream,
                                             const stagetimer_kernel_ *kernel) {
    size_t row = 0;
    while (row < stream->count && row + 1 < STAGETIMER_COUNT_(stream->rows) &&
           stream->rows[row].free_at_ns > kernel->at_ns) {
        row++;
    }
    if (row == stream->count) {
        stream->rows[stream->count++].track = stream->tracks++;
        stagetimer_move_to_tid_(writer, STAGETIMER_KERNEL_TID_ + stream->rows[row].track);
        stagetimer_name_track_(writer, "cuda");
        stagetimer_putf_(writer->out, row ? ":%u stream %u (%zu)\"}}" : ":%u stream %u\"}}", kernel->device,
                         kernel->stream, row + 1);
    }
    stream->rows[row].free_at_ns = kernel->at_ns + kernel->ns;
    return STAGETIMER_KERNEL_TID_ + stream->rows[row].track;
}

/* They must be sorted by device, stream and start. */
STAGETIMER_NOINLINE_ void stagetimer_put_kernels_(stagetimer_track_writer_ *writer) {
    const stagetimer_recorded_ *recorded = writer->recorded;
    stagetimer_text_ *out = writer->out;
    stagetimer_stream_rows_ stream = {0, 0, {{0, 0}}};
    for (size_t i = 0; i < recorded->kernel_count && !out->error; i++) {
        const stagetimer_kernel_ *kernel = &recorded->kernels[i];
        const size_t id = recorded->slice_count + recorded->span_count + i + 1;
        if (i && (kernel->device != kernel[-1].device || kernel->stream != kernel[-1].stream)) {
            stream.count = 0;
        }
        const uint32_t track = stagetimer_track_for_(writer, &stream, kernel);
        stagetimer_move_to_tid_(writer, track);
        stagetimer_put_head_(writer, 'X', kernel->category, kernel->name->text, kernel->at_ns);
        stagetimer_putf_(out, ",\"dur\":%ju<us>%s,\"args\":{\"device\":%u,\"stream\":%u",
                         (uint64_t)kernel->ns, writer->place, kernel->device, kernel->stream);
        stagetimer_putf_(out, kernel->bytes ? ",\"bytes\":%ju}}" : "}}", kernel->bytes);
        if (kernel->depth) {
            stagetimer_move_to_(writer, kernel->thread, NULL);
            stagetimer_put_head_(writer, 's', kernel->category, "launch",
                                 stagetimer_clipped_ns_(recorded, kernel->scope_ticks));
            stagetimer_putf_(out, ",\"id\":%zu%s,\"args\":{\"depth\":%u}}", id, writer->place, kernel->depth);
            stagetimer_move_to_tid_(writer, track);
            stagetimer_put_head_(writer, 'f', kernel->category, "launch", kernel->at_ns);
            stagetimer_putf_(out, ",\"bp\":\"e\",\"id\":%zu%s}", id, writer->place);
        }
    }
}
#endif
