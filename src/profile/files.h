/* A profile's files: their names, and writing each whether or not the others failed. All are written before
 * any hook hears of one, so that an exit need not wait for a hook to have them. */
#pragma once
#include "../core/log.h"
#include "../formats/order.h"
#include "../formats/outputs.h"
#include "profile.h"

/* The writing of one set of files. No other thread touches what it uses, so no lock is held. */
typedef struct {
    const stagetimer_profile_ *profile;
    stagetimer_result_ result;
    const char *id;
    unsigned copy; /* from 2 up it follows the id, because the plain name was taken */
    stagetimer_status status;
    char path[STAGETIMER_PATH_SIZE_];
} stagetimer_job_;

/* What became of one file. */
typedef struct {
    bool was_tried;
    int error;
    unsigned copy;
} stagetimer_delivery_;

STAGETIMER_COLD_ void stagetimer_name_file_(stagetimer_job_ *job, unsigned copy, const char *suffix,
                                            const char *last_suffix) {
    const stagetimer_profile_ *profile = job->profile;
    const char *star = strchr(suffix, '*');
    stagetimer_text_ text = stagetimer_buffer_text_(job->path, sizeof job->path);
    stagetimer_putf_(&text, "%s/%s<file>", profile->folder[1] ? profile->folder : "", job->id);
    stagetimer_putf_(&text, copy > 1 ? "-%u-" : "-", copy);
    if (profile->mode == STAGETIMER_WINDOW_MODE_) {
        stagetimer_putf_(&text, "%ju_steps",
                         profile->window.steps > 0 ? (uint64_t)profile->window.steps
                                                   : stagetimer_steps_recorded_(&profile->window));
    } else {
        stagetimer_put_(&text, "full_stages");
    }
    stagetimer_putf_(&text, "-global-rank%u", profile->rank);
    stagetimer_put_bytes_(&text, suffix, star ? (size_t)(star - suffix) : strlen(suffix));
    if (star) {
        stagetimer_putf_(&text, "%s<file>%s", job->result.ops->device ? job->result.ops->device : "device",
                         star + 1);
    }
    stagetimer_put_(&text, last_suffix);
    stagetimer_terminate_(&text);
}

STAGETIMER_COLD_ bool stagetimer_is_taken_(stagetimer_job_ *job, const char *suffix,
                                           const char *last_suffix) {
    stagetimer_name_file_(job, job->copy, suffix, last_suffix);
    return stagetimer_exists_(job->path);
}

/* Moves on to a base name that no file of any kind has, so that a profile's files stay together. */
STAGETIMER_COLD_ void stagetimer_choose_base_(stagetimer_job_ *job) {
    for (bool taken = true; taken;) {
        job->copy++;
        taken = stagetimer_is_taken_(job, "", job->profile->capture.suffix);
        for (const stagetimer_output_ *output = stagetimer_outputs_(); output->name && !taken; output++) {
            taken =
                output->suffix && (stagetimer_is_taken_(job, output->suffix, "") ||
                                   (output->compresses && stagetimer_is_taken_(job, output->suffix, ".gz")));
        }
    }
}

/* Gives a finished file its name. */
STAGETIMER_COLD_ stagetimer_delivery_ stagetimer_deliver_(stagetimer_job_ *job, const char *temporary,
                                                          const char *suffix, const char *last_suffix) {
    stagetimer_delivery_ delivery = {true, EEXIST, 0};
    for (int attempt = 0; delivery.error == EEXIST && attempt < 1000; attempt++) {
        if (attempt) {
            stagetimer_choose_base_(job); /* another process got there first */
        }
        stagetimer_name_file_(job, delivery.copy = job->copy, suffix, last_suffix);
        delivery.error = stagetimer_publish_(temporary, job->path);
    }
    return delivery;
}

static inline const stagetimer_codec_ *stagetimer_codec_for_(const stagetimer_job_ *job,
                                                             const stagetimer_output_ *output) {
    return output->compresses && job->profile->codec ? job->profile->codec : stagetimer_plain_();
}

static inline stagetimer_delivery_ stagetimer_write_file_(stagetimer_job_ *job,
                                                          const stagetimer_output_ *output) {
    const stagetimer_codec_ *codec = stagetimer_codec_for_(job, output);
    stagetimer_file_ file;
    stagetimer_file_open_(&file, job->profile->folder, codec);
    output->write(&file.text, &job->result);
    stagetimer_delivery_ delivery = {true, stagetimer_file_close_(&file), job->copy};
    if (!delivery.error &&
        (delivery = stagetimer_deliver_(job, file.temporary, output->suffix, codec->suffix)).error) {
        stagetimer_remove_file_(file.temporary);
    }
    return delivery;
}

/* Tells the log and the program's hook of a file. Returns whether it is there. */
STAGETIMER_COLD_ bool stagetimer_announce_(stagetimer_job_ *job, stagetimer_delivery_ delivery,
                                           const char *suffix, const char *last_suffix) {
    const stagetimer_profile_ *profile = job->profile;
    stagetimer_hook_ hook;
    stagetimer_name_file_(job, delivery.copy, suffix, last_suffix);
    if (delivery.error) {
        job->status = delivery.error == ENOMEM ? STAGETIMER_OUT_OF_MEMORY : STAGETIMER_IO_ERROR;
        stagetimer_log_(profile->pipeline, STAGETIMER_ERROR, "cannot write %s: %s%s", job->path,
                        stagetimer_file_error_(delivery.error),
                        profile->mode == STAGETIMER_FLIGHT_MODE_
                            ? ""
                            : "; stagetimer_profile_save can write it to another folder");
        return false;
    }
    stagetimer_log_(profile->pipeline, STAGETIMER_INFO, "wrote %s", job->path);
    if (profile->desc.on_file && stagetimer_enter_hook_(&hook, profile->pipeline)) {
        profile->desc.on_file(profile->desc.user, job->path);
        stagetimer_leave_hook_(&hook);
    }
    return true;
}

static inline bool stagetimer_log_output_(stagetimer_job_ *job, const stagetimer_output_ *output) {
    stagetimer_text_ text = stagetimer_report_text_();
    stagetimer_settings_ *settings = stagetimer_current_settings_(job->profile->pipeline);
    output->write(&text, &job->result);
    stagetimer_terminate_(&text);
    for (char *line = text.data, *end; line && !text.error && (end = strchr(line, '\n')) != NULL;
         line = end + 1) {
        *end = '\0';
        stagetimer_log_line_(settings, STAGETIMER_INFO, line);
    }
    if (text.error) {
        job->status = STAGETIMER_OUT_OF_MEMORY;
        stagetimer_log_(settings->pipeline, STAGETIMER_ERROR, "cannot make the %s: out of memory",
                        output->name);
    }
    stagetimer_release_settings_(settings);
    free(text.data);
    return !text.error;
}

static inline void stagetimer_warn_of_dropped_(stagetimer_pipeline_ *pipeline,
                                               const stagetimer_recording_ *recording) {
    if (recording->recorded.dropped || recording->starved) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING, "%llu events were dropped from the trace; %s%s",
                        (unsigned long long)recording->recorded.dropped,
                        recording->starved ? "memory ran out" : "raise max_bytes to keep them",
                        recording->inexact   ? ", so the tables lack some too"
                        : recording->starved ? ", and some detail is missing"
                                             : "");
    }
    if (recording->recorded.lacks_beginning) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING,
                        "the flight recorder had forgotten the beginning; raise max_bytes to keep it");
    }
}

/* `ops` has the recording's totals. Returns the outputs that failed. */
STAGETIMER_COLD_ unsigned stagetimer_write_outputs_(stagetimer_job_ *job, const stagetimer_profile_ *profile,
                                                    stagetimer_recording_ *recording,
                                                    const stagetimer_ops_ *ops, unsigned wanted) {
    const stagetimer_result_ result = {&recording->recorded,
                                       ops,
                                       profile->settings->chosen.desc.name,
                                       profile->rank,
                                       profile->world_size,
                                       profile->desc.omit_shapes,
                                       profile->desc.omit_stacks};
    const stagetimer_output_ *outputs = stagetimer_outputs_();
    stagetimer_delivery_ deliveries[STAGETIMER_MAX_OUTPUTS_];
    unsigned failed = 0;
    memset(deliveries, 0, sizeof deliveries);
    job->profile = profile;
    job->result = result;
    job->copy = 0;
    stagetimer_sort_recording_(&recording->recorded, &ops->tree);
    stagetimer_make_folder_(profile->folder); /* it may have gone; each file reports its own failure */
    stagetimer_choose_base_(job);
    for (size_t i = 0; outputs[i].name; i++) {
        if (wanted & outputs[i].bit && outputs[i].suffix &&
            (ops->device || !strchr(outputs[i].suffix, '*'))) {
            deliveries[i] = stagetimer_write_file_(job, &outputs[i]);
        }
    }
    for (size_t i = 0; outputs[i].name; i++) {
        const bool is_logged = wanted & outputs[i].bit && !outputs[i].suffix && !profile->rank;
        if (is_logged ? !stagetimer_log_output_(job, &outputs[i])
                      : deliveries[i].was_tried &&
                            !stagetimer_announce_(job, deliveries[i], outputs[i].suffix,
                                                  stagetimer_codec_for_(job, &outputs[i])->suffix)) {
            failed |= outputs[i].bit;
        }
    }
    stagetimer_warn_of_dropped_(profile->pipeline, recording);
    return failed;
}

/* Resolves and creates the folder for a profile's files. */
STAGETIMER_COLD_ bool stagetimer_choose_folder_(stagetimer_pipeline_ *pipeline,
                                                char folder[STAGETIMER_PATH_SIZE_], const char *dir) {
    stagetimer_word_ given = {dir, dir ? strlen(dir) : 0};
    given = given.length ? given : stagetimer_variable_of_(&pipeline->troubles, "STAGETIMER_PROFILE_DIR");
    given = given.length
                ? given
                : stagetimer_variable_of_(&pipeline->troubles, "SGLANG_DIFFUSION_TORCH_PROFILER_DIR");
    given = given.length ? given : stagetimer_variable_of_(&pipeline->troubles, "SGLANG_TORCH_PROFILER_DIR");
    given = given.length ? given : stagetimer_trim_("logs", 4);
    int error = stagetimer_absolute_(folder, given);
    error = error ? error : stagetimer_make_folder_(folder);
    if (error) {
        stagetimer_log_(pipeline, STAGETIMER_ERROR, "cannot write to %.*s: %s; set %s to a writable folder",
                        (int)STAGETIMER_MIN_(given.length, 1000U), given.at, strerror(error),
                        dir && *dir ? "dir" : "STAGETIMER_PROFILE_DIR");
    }
    return !error;
}

/* What the device's columns are called, or NULL if there are none. */
static inline const char *stagetimer_device_name_(char name[STAGETIMER_DEVICE_NAME_SIZE_],
                                                  stagetimer_pipeline_ *pipeline, bool has_device_times) {
    stagetimer_settings_ *settings = stagetimer_current_settings_(pipeline);
    memcpy(name, settings->chosen.desc.device.name, STAGETIMER_DEVICE_NAME_SIZE_);
    stagetimer_release_settings_(settings);
    return !has_device_times ? NULL : strcmp(name, "cpu") != 0 ? name : "device";
}
