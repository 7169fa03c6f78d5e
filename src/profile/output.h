/* A profile's files: their names, and writing each without regard to whether the others failed. */
#pragma once
#include "ops_table.h"
#include "order.h"
#include "recorder.h"
#include "stacks.h"
#include "trace.h"
#include "workbook.h"

typedef enum {
    STAGETIMER_TRACE_FILE_,
    STAGETIMER_CPU_STACKS_FILE_,
    STAGETIMER_DEVICE_STACKS_FILE_,
    STAGETIMER_WORKBOOK_FILE_,
    STAGETIMER_CAPTURE_FILE_,
    STAGETIMER_FILE_KINDS_
} stagetimer_file_kind_;

/* Everything that one set of files is made from. No other thread touches any of it, so no lock is held. */
typedef struct {
    const stagetimer_profile_ *profile;
    stagetimer_recording_ *recording;
    stagetimer_ops_ ops;
    const char *id;
    uint64_t steps; /* for the name */
    unsigned copy;  /* from 2 up, it follows the id, because the plain name was taken */
    stagetimer_status status;
    char path[STAGETIMER_PATH_SIZE_];
} stagetimer_job_;

STAGETIMER_COLD_ void stagetimer_name_file_(stagetimer_job_ *job, stagetimer_file_kind_ kind,
                                            const char *trace_suffix) {
    static const char *const suffixes[] = {".trace.json", ".stacks_cpu.txt", ".stacks_", ".ops.xlsx", ""};
    const stagetimer_profile_ *profile = job->profile;
    stagetimer_text_ text = stagetimer_buffer_text_(job->path, sizeof job->path);
    stagetimer_put_(&text, profile->folder);
    stagetimer_put_(&text, profile->folder[1] ? "/" : "");
    stagetimer_put_file_name_(&text, job->id);
    if (job->copy > 1) {
        stagetimer_put_(&text, "-");
        stagetimer_put_count_(&text, job->copy);
    }
    stagetimer_put_(&text, "-");
    if (profile->desc.steps) {
        stagetimer_put_count_(&text, job->steps);
    }
    stagetimer_put_(&text, profile->desc.steps ? "_steps-global-rank" : "full_stages-global-rank");
    stagetimer_put_count_(&text, profile->rank);
    stagetimer_put_(&text, suffixes[kind]);
    if (kind == STAGETIMER_DEVICE_STACKS_FILE_) {
        stagetimer_put_file_name_(&text, job->ops.device ? job->ops.device : "device");
    }
    stagetimer_put_(&text, kind == STAGETIMER_TRACE_FILE_           ? trace_suffix
                           : kind == STAGETIMER_CAPTURE_FILE_       ? profile->suffix
                           : kind == STAGETIMER_DEVICE_STACKS_FILE_ ? ".txt"
                                                                    : "");
    stagetimer_terminate_(&text);
}

/* Moves on to a base name that no file of any kind has, so that a profile's files stay together. */
STAGETIMER_COLD_ void stagetimer_choose_base_(stagetimer_job_ *job) {
    for (bool taken = true; taken;) {
        job->copy++;
        stagetimer_name_file_(job, STAGETIMER_TRACE_FILE_, ".gz");
        taken = !access(job->path, F_OK);
        for (int kind = 0; kind < STAGETIMER_FILE_KINDS_ && !taken; kind++) {
            stagetimer_name_file_(job, (stagetimer_file_kind_)kind, "");
            taken = !access(job->path, F_OK);
        }
    }
}

/* Gives a finished file its name and announces it, or reports `error`. */
STAGETIMER_COLD_ bool stagetimer_deliver_(stagetimer_job_ *job, stagetimer_file_kind_ kind,
                                          const char *temporary, int error) {
    const stagetimer_profile_ *profile = job->profile;
    stagetimer *timer = profile->settings->timer;
    stagetimer_hook_ hook;
    stagetimer_name_file_(job, kind, profile->codec->suffix);
    for (int attempt = 0;
         !error && (error = stagetimer_publish_(temporary, job->path)) == EEXIST && attempt < 1000;
         attempt++) {
        error = 0;
        stagetimer_choose_base_(job); /* another process got there first */
        stagetimer_name_file_(job, kind, profile->codec->suffix);
    }
    if (error) {
        job->status = error == ENOMEM ? STAGETIMER_OUT_OF_MEMORY : STAGETIMER_IO_ERROR;
        stagetimer_log_(
            timer, STAGETIMER_ERROR, "cannot write %s: %s%s", job->path, stagetimer_file_error_(error),
            stagetimer_is_flight_(profile) ? "" : "; stagetimer_profile_save can write it to another folder");
        return false;
    }
    stagetimer_log_(timer, STAGETIMER_INFO, "wrote %s", job->path);
    if (profile->desc.on_file && stagetimer_enter_(&hook, timer)) {
        profile->desc.on_file(profile->desc.user, job->path);
        stagetimer_leave_(&hook);
    }
    return true;
}

STAGETIMER_COLD_ bool stagetimer_write_file_(stagetimer_job_ *job, stagetimer_file_kind_ kind) {
    const stagetimer_profile_ *profile = job->profile;
    stagetimer_file_ file;
    stagetimer_file_open_(&file, profile->folder,
                          kind == STAGETIMER_TRACE_FILE_ ? profile->codec : stagetimer_plain_());
    if (kind == STAGETIMER_TRACE_FILE_) {
        stagetimer_trace_ trace = {job->recording,
                                   &job->ops.tree,
                                   profile->settings->desc.name,
                                   job->ops.device,
                                   profile->rank,
                                   profile->world_size,
                                   &file.text,
                                   stagetimer_heap_text_(),
                                   "",
                                   0,
                                   ""};
        stagetimer_sort_recording_(job->recording, &job->ops.tree);
        stagetimer_put_trace_(&trace);
    } else if (kind == STAGETIMER_WORKBOOK_FILE_) {
        stagetimer_put_workbook_(&file.text, &job->ops, !profile->desc.omit_shapes,
                                 !profile->desc.omit_stacks);
    } else {
        stagetimer_put_stacks_(&file.text, &job->ops, kind == STAGETIMER_DEVICE_STACKS_FILE_);
    }
    const int error = stagetimer_file_close_(&file);
    const bool delivered = stagetimer_deliver_(job, kind, file.temporary, error);
    if (!delivered && !error) {
        unlink(file.temporary);
    }
    return delivered;
}

static inline bool stagetimer_log_table_(stagetimer_job_ *job) {
    const stagetimer_ops_desc desc = {STAGETIMER_BY_NAME, STAGETIMER_SORT_DEFAULT, 0};
    stagetimer_text_ text = stagetimer_heap_text_();
    stagetimer_settings_ *settings = stagetimer_hold_settings_(job->profile->settings->timer);
    stagetimer_put_ops_table_(&text, &job->ops, &desc, false);
    stagetimer_terminate_(&text);
    for (char *line = text.data, *end; !text.error && (end = strchr(line, '\n')) != NULL; line = end + 1) {
        *end = '\0';
        stagetimer_say_(settings, STAGETIMER_INFO, line);
    }
    if (text.error) {
        job->status = STAGETIMER_OUT_OF_MEMORY;
        stagetimer_log_(settings->timer, STAGETIMER_ERROR, "cannot make the op table: out of memory");
    }
    stagetimer_drop_settings_(settings);
    free(text.data);
    return !text.error;
}

/* Returns the outputs that failed. */
STAGETIMER_COLD_ unsigned stagetimer_write_outputs_(stagetimer_job_ *job, unsigned outputs) {
    unsigned done = 0;
    stagetimer_make_folder_(job->profile->folder); /* it may have gone; each file reports its own failure */
    stagetimer_choose_base_(job);
    if (outputs & STAGETIMER_TRACE && stagetimer_write_file_(job, STAGETIMER_TRACE_FILE_)) {
        done |= STAGETIMER_TRACE;
    }
    if (outputs & STAGETIMER_STACKS) {
        const bool host = stagetimer_write_file_(job, STAGETIMER_CPU_STACKS_FILE_);
        const bool device = !job->ops.device || stagetimer_write_file_(job, STAGETIMER_DEVICE_STACKS_FILE_);
        done |= host && device ? (unsigned)STAGETIMER_STACKS : 0U;
    }
    if (outputs & STAGETIMER_WORKBOOK && stagetimer_write_file_(job, STAGETIMER_WORKBOOK_FILE_)) {
        done |= STAGETIMER_WORKBOOK;
    }
    if (outputs & STAGETIMER_TABLE && (job->profile->rank || stagetimer_log_table_(job))) {
        done |= STAGETIMER_TABLE;
    }
    if (job->recording->dropped || job->recording->starved) {
        stagetimer_log_(job->profile->settings->timer, STAGETIMER_WARNING,
                        "%llu events were dropped from the trace; %s",
                        (unsigned long long)job->recording->dropped,
                        job->recording->inexact   ? "memory ran out, so the tables lack some too"
                        : job->recording->starved ? "memory ran out, and some detail is missing"
                                                  : "raise max_bytes to keep them");
    }
    return outputs & ~done;
}

/* Work of ours that no stage is billed for. A thread cannot be cancelled in the middle of it. */
typedef struct {
    const stagetimer_settings_ *settings;
    uint64_t start;
    int cancel;
} stagetimer_errand_;

STAGETIMER_COLD_ stagetimer_errand_ stagetimer_begin_errand_(const stagetimer_settings_ *settings) {
    stagetimer_errand_ errand = {settings, stagetimer_now_(settings, 0), 0};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &errand.cancel);
    return errand;
}

STAGETIMER_COLD_ void stagetimer_end_errand_(stagetimer_errand_ *errand) {
    const stagetimer_settings_ *settings = errand->settings;
    const uint64_t ticks = stagetimer_minus_(stagetimer_now_(settings, 0), errand->start);
    stagetimer_thread_ *thread = stagetimer_thread_in_(settings->timer->state);
    stagetimer_lock_(settings->timer->state);
    for (stagetimer_frame_ *frame = thread ? thread->top : NULL; frame && frame > thread->frames; frame--) {
        if (!(frame->flags & STAGETIMER_NOT_SCOPE_) &&
            frame->lane->settings->desc.now_ns == settings->desc.now_ns) {
            frame->excused = ticks + (frame->flags & STAGETIMER_EXCUSED_ ? frame->excused : 0);
            frame->flags |= STAGETIMER_EXCUSED_;
        }
    }
    stagetimer_unlock_(settings->timer->state);
    pthread_setcancelstate(errand->cancel, &errand->cancel);
}
