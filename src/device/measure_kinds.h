/* Which measures there are, and their names. */
#pragma once
#include "../base/names.h"

typedef enum {
    /* Each of these is the rise of a reading between the stage's ends: */
    STAGETIMER_CPU_SECONDS_,
    STAGETIMER_RUNNABLE_SECONDS_,
    STAGETIMER_PROCESS_CPU_SECONDS_,
    STAGETIMER_DEVICE_WAIT_SECONDS_,
    STAGETIMER_DEVICE_WAIT_CPU_SECONDS_, /* the part of that which was spent spinning */
    STAGETIMER_MINOR_FAULTS_,
    STAGETIMER_MAJOR_FAULTS_,
    /* Memory comes in pairs. Add a `side` to the first of a pair: 0 for the host, and 1 for the device. */
    STAGETIMER_PEAK_BYTES_,
    STAGETIMER_DEVICE_PEAK_BYTES_,
    STAGETIMER_GROWTH_BYTES_,
    STAGETIMER_DEVICE_GROWTH_BYTES_,
    STAGETIMER_END_BYTES_, /* for SGLang's checkpoints only */
    STAGETIMER_DEVICE_END_BYTES_,
    STAGETIMER_MEASURES_
} stagetimer_measure_;

static inline const char *stagetimer_measure_name_(int measure) {
    static const char *const names[STAGETIMER_MEASURES_] = {"cpu_seconds",
                                                            "runnable_seconds",
                                                            "process_cpu_seconds",
                                                            "device_wait_seconds",
                                                            "device_wait_cpu_seconds",
                                                            "minor_faults",
                                                            "major_faults",
                                                            "host_bytes",
                                                            "device_bytes",
                                                            "host_growth_bytes",
                                                            "device_growth_bytes",
                                                            "host_end_bytes",
                                                            "device_end_bytes"};
    return names[measure];
}

static inline bool stagetimer_is_peak_(int measure) {
    return measure == STAGETIMER_PEAK_BYTES_ || measure == STAGETIMER_DEVICE_PEAK_BYTES_;
}

static inline stagetimer_kind_ stagetimer_measure_kind_(int measure) {
    return stagetimer_is_peak_(measure) || measure >= STAGETIMER_END_BYTES_ ? STAGETIMER_GAUGE_VALUE_
                                                                            : STAGETIMER_MEASURE_VALUE_;
}

/* Which measure a value's name is, or -1 for one of the program's own. */
STAGETIMER_COLD_ int stagetimer_measure_of_(const stagetimer_name_ *name) {
    int measure = STAGETIMER_MEASURES_ - 1;
    while (measure >= 0 && (name->kind != stagetimer_measure_kind_(measure) ||
                            strcmp(name->text, stagetimer_measure_name_(measure)) != 0)) {
        measure--;
    }
    return measure;
}
