/* A pipeline's log. No lock may be held. */
#pragma once
#include "../base/escape.h"
#include "hooks.h"

/* Sends one line, with its control characters spelled out. */
STAGETIMER_COLD_ void stagetimer_log_line_(const stagetimer_settings_ *settings, stagetimer_level level,
                                           const char *raw) {
    char line[5120];
    stagetimer_hook_ hook;
    stagetimer_text_ text = stagetimer_buffer_text_(line, sizeof line);
    stagetimer_put_visible_(&text, raw);
    stagetimer_terminate_(&text);
    if (!stagetimer_enter_hook_(&hook, settings->pipeline)) {
        return;
    }
    if (settings->chosen.desc.log) {
        settings->chosen.desc.log(settings->chosen.log_user, level, line);
    } else {
        line[text.used] = '\n';
        stagetimer_write_stream_(stderr, line, text.used + 1);
    }
    stagetimer_leave_hook_(&hook);
}

STAGETIMER_COLD_ STAGETIMER_PRINTF_(3, 4) void stagetimer_log_(stagetimer_pipeline_ *pipeline,
                                                               stagetimer_level level, const char *format,
                                                               ...) {
    static const char prefix[] = "stagetimer: ";
    char line[4608];
    va_list arguments;
    va_start(arguments, format);
    memcpy(line, prefix, sizeof prefix);
    vsnprintf(line + strlen(prefix), sizeof line - strlen(prefix), format, arguments);
    va_end(arguments);
    stagetimer_settings_ *settings = stagetimer_current_settings_(pipeline);
    stagetimer_log_line_(settings, level, line);
    stagetimer_release_settings_(settings);
}

/* vllm-omni's line, byte for byte. */
STAGETIMER_COLD_ void stagetimer_log_took_(const stagetimer_settings_ *settings, const stagetimer_name_ *name,
                                           uint64_t ns) {
    char line[640];
    const unsigned long long us = (ns + 500) / 1000;
    snprintf(line, sizeof line, "[DiffusionPipelineProfiler] %s.%s took %llu.%06llus",
             settings->chosen.desc.name, name->text, us / 1000000, us % 1000000);
    stagetimer_log_line_(settings, STAGETIMER_INFO, line);
}

STAGETIMER_COLD_ void stagetimer_reject_variable_(stagetimer_pipeline_ *pipeline, const char *variable,
                                                  const char *expected) {
    const char *value = stagetimer_getenv_(variable);
    stagetimer_log_(pipeline, STAGETIMER_WARNING, "ignoring %s=\"%.200s\": use %s", variable,
                    value ? value : "", expected);
}

STAGETIMER_COLD_ void stagetimer_log_each_trouble_(stagetimer_pipeline_ *pipeline, uint64_t troubles) {
    for (unsigned trouble = 0; trouble < STAGETIMER_TROUBLE_KINDS_; trouble++) {
        const stagetimer_trouble_row_ *about = stagetimer_about_(trouble);
        if (troubles >> trouble & 1 && about->variable) {
            stagetimer_reject_variable_(pipeline, about->variable, about->text);
        } else if (troubles >> trouble & 1 && about->text) {
            stagetimer_log_(pipeline, STAGETIMER_WARNING, "%s", about->text);
        }
    }
}

/* Logs the troubles that were raised since the last call. */
static inline void stagetimer_log_troubles_(stagetimer_pipeline_ *pipeline) {
    const uint64_t troubles = stagetimer_take_troubles_(&pipeline->troubles);
    if (troubles) {
        stagetimer_log_each_trouble_(pipeline, troubles);
    }
}
