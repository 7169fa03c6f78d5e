/* Users' names and their places in a tree, within the limits on both. */
#pragma once
#include "../base/tree.h"
#include "pipeline.h"

enum { STAGETIMER_MAX_NAMES_ = 65536, STAGETIMER_MAX_VALUE_NAMES_ = 1024 };

/* Where a scope's time goes past a limit. An op stays an op, or it would begin to sync. A value goes nowhere.
 */
static inline const stagetimer_name_ *stagetimer_other_for_(const stagetimer_process_ *process,
                                                            stagetimer_kind_ kind) {
    return kind == STAGETIMER_STAGE_   ? process->own.other
           : kind <= STAGETIMER_SHAPE_ ? process->own.other_op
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

/* A user's name, repaired and cut. `op` is given for shapes only. Past the limit a scope is (other), shapes
 * are left out, and a value is NULL. Literals are bounded by the program's size, so they have no limit. */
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

/* Finds or adds a child in a tree that may have `limit` nodes. Shapes may fill only half of it, so that they
 * never crowd out a stage. In a full tree a new scope is (other). What runs inside that is already part of
 * its time, and gets no node. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_child_within_(stagetimer_pipeline_ *pipeline, stagetimer_tree_ *tree,
                                                       uint32_t parent, const stagetimer_name_ *name,
                                                       uint32_t limit) {
    if (STAGETIMER_RARELY_(tree->count >= limit / 2) && parent && !stagetimer_find_(tree, parent, name)) {
        const stagetimer_own_names_ *own = &pipeline->handle.process->own;
        const stagetimer_name_ *outer = tree->nodes[parent].name;
        if (name->kind == STAGETIMER_SHAPE_) {
            stagetimer_raise_(pipeline, STAGETIMER_TOO_MANY_SHAPES_);
            return stagetimer_child_within_(pipeline, tree, parent, name->plain, limit);
        }
        if (tree->count >= limit) {
            stagetimer_raise_(pipeline, STAGETIMER_TOO_MANY_PATHS_);
            name = stagetimer_other_for_(pipeline->handle.process, name->kind);
        }
        if (!name || (tree->count >= limit && (outer == own->other || outer == own->other_op))) {
            return STAGETIMER_NO_NODE_;
        }
    }
    const uint32_t at = stagetimer_child_(tree, parent, name);
    if (!at && parent) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    }
    return at;
}
