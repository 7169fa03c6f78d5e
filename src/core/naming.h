/* Users' names and their paths, within the limits on both. */
#pragma once
#include "log.h"

enum { STAGETIMER_MAX_NAMES_ = 65536, STAGETIMER_MAX_VALUE_NAMES_ = 1024 };

/* Where a time or a count goes past a limit. An op stays an op, or it would begin to sync. Other values
 * cannot be added up with one another, and go nowhere. */
static inline const stagetimer_name_ *stagetimer_other_for_(const stagetimer_process_ *process,
                                                            stagetimer_kind_ kind) {
    return kind == STAGETIMER_STAGE_                                 ? process->own.other
           : kind <= STAGETIMER_SHAPE_ || kind == STAGETIMER_KERNEL_ ? process->own.other_op
           : kind == STAGETIMER_COUNT_VALUE_                         ? process->own.other_count
                                                                     : NULL;
}

/* Stages and ops share a limit, shapes have their own, and so have values. If this kind's is reached, it
 * sets *why. */
static inline bool stagetimer_has_room_for_name_(const stagetimer_names_ *names, stagetimer_kind_ kind,
                                                 stagetimer_trouble_ *why) {
    size_t count =
        STAGETIMER_LOAD_(names->counts[STAGETIMER_STAGE_]) + STAGETIMER_LOAD_(names->counts[STAGETIMER_OP_]);
    size_t limit = STAGETIMER_MAX_NAMES_;
    stagetimer_trouble_ trouble = STAGETIMER_TOO_MANY_NAMES_;
    if (kind == STAGETIMER_SHAPE_) {
        count = STAGETIMER_LOAD_(names->counts[STAGETIMER_SHAPE_]);
        trouble = STAGETIMER_TOO_MANY_SHAPES_;
    } else if (kind >= STAGETIMER_COUNT_VALUE_) {
        count = STAGETIMER_LOAD_(names->counts[STAGETIMER_COUNT_VALUE_]) +
                STAGETIMER_LOAD_(names->counts[STAGETIMER_GAUGE_VALUE_]) +
                STAGETIMER_LOAD_(names->counts[STAGETIMER_MARK_VALUE_]);
        limit = STAGETIMER_MAX_VALUE_NAMES_;
        trouble = STAGETIMER_TOO_MANY_VALUES_;
    }
    if (count >= limit) {
        *why = trouble;
    }
    return count < limit;
}

/* A user's name, repaired and cut. `op` is given for shapes only. Past the limit on names, an op loses its
 * shapes, and any other name becomes what stagetimer_other_for_ returns. Literals have no limit, since the
 * program's size bounds them. */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_name_of_(stagetimer_pipeline_ *pipeline, const char *text,
                                                             stagetimer_kind_ kind,
                                                             const stagetimer_name_ *op, bool is_literal) {
    char copy[STAGETIMER_NAME_SIZE_];
    stagetimer_process_ *process = pipeline->handle.process;
    if (!text || !*text) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_NAME_);
        text = "(unnamed)";
    }
    const size_t length = stagetimer_copy_text_(copy, sizeof copy, text);
    stagetimer_trouble_ why_not = STAGETIMER_NO_MEMORY_;
    const bool may_add = is_literal || stagetimer_has_room_for_name_(&process->names, kind, &why_not);
    const stagetimer_name_ *name = stagetimer_intern_(&process->names, copy, length, kind, op, may_add);
    if (name) {
        return name;
    }
    stagetimer_raise_(pipeline, why_not);
    return op ? op : stagetimer_other_for_(process, kind);
}

/* Outputs have one key for each name, so in one pipeline a value's name keeps its first kind. Returns the
 * name to use for a value, which for a name of another kind is as stagetimer_other_for_ says. */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_claim_value_name_(stagetimer_pipeline_ *pipeline,
                                                                      const stagetimer_name_ *name) {
    static const char *const kinds[] = {"count", "gauge", "mark", "measure"};
    stagetimer_process_ *process = pipeline->handle.process;
    const stagetimer_name_ *taken = NULL;
    stagetimer_lock_(&pipeline->lock);
    for (int kind = STAGETIMER_COUNT_VALUE_; !taken && kind <= STAGETIMER_MEASURE_VALUE_; kind++) {
        taken = stagetimer_intern_(&process->names, name->text, name->length, (stagetimer_kind_)kind, NULL,
                                   false);
        taken = stagetimer_look_up_(&pipeline->value_names, STAGETIMER_ROOT_, taken) ? taken : NULL;
    }
    if (!taken) {
        stagetimer_child_(&pipeline->value_names, STAGETIMER_ROOT_, name);
    }
    stagetimer_unlock_(&pipeline->lock);
    if (!taken || taken == name) {
        return name;
    }
    if (stagetimer_is_first_(pipeline, STAGETIMER_MIXED_VALUE_)) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING,
                        "\"%s\" is a %s, and cannot be a %s too; rename one of them", name->text,
                        kinds[taken->kind - STAGETIMER_COUNT_VALUE_],
                        kinds[name->kind - STAGETIMER_COUNT_VALUE_]);
    }
    return stagetimer_other_for_(process, name->kind);
}

/* Finds or adds a path. Once the process has too many, a new path takes the name that stagetimer_other_for_
 * returns. A scope inside such an (other) gets no path, since its time is already part of the (other).
 * Returns NULL for such a scope, and without memory. */
STAGETIMER_COLD_ const stagetimer_path_ *stagetimer_path_within_(stagetimer_pipeline_ *pipeline,
                                                                 const stagetimer_path_ *parent,
                                                                 const stagetimer_name_ *name) {
    stagetimer_process_ *process = pipeline->handle.process;
    /* Some more are kept for outer stages, so that one request with runaway names spoils no later one's. */
    const uint32_t limit = STAGETIMER_MAX_PATHS_ + (parent->depth < 2 ? STAGETIMER_MAX_PATHS_ / 2 : 0);
    if (STAGETIMER_LOAD_(process->paths.count) >= limit &&
        !stagetimer_intern_path_(&process->paths, parent, name, false) && name != process->own.forward) {
        const bool is_inside = parent->name == process->own.other || parent->name == process->own.other_op;
        stagetimer_raise_(pipeline, STAGETIMER_TOO_MANY_PATHS_);
        name = is_inside && !stagetimer_is_value_(name) ? NULL : stagetimer_other_for_(process, name->kind);
    }
    const stagetimer_path_ *path = name ? stagetimer_intern_path_(&process->paths, parent, name, true) : NULL;
    stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_NO_MEMORY_, name && !path);
    return path;
}

/* The name under which a stage of the program's own is shown in a request. */
static inline const stagetimer_name_ *stagetimer_stage_name_(const stagetimer *target,
                                                             const stagetimer_name_ *name) {
    if (name != target->process->own.forward || target->role == STAGETIMER_THE_UNATTRIBUTED_) {
        return name;
    }
    stagetimer_raise_(target->pipeline, STAGETIMER_STAGE_NAMED_FORWARD_);
    return target->process->own.inner_forward;
}
