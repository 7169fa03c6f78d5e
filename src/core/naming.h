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

/* Why a new name of this kind cannot be added; without a reason, STAGETIMER_NO_MEMORY_. */
static inline stagetimer_trouble_ stagetimer_name_limit_(const stagetimer_names_ *names,
                                                         stagetimer_kind_ kind) {
    const bool is_value = kind > STAGETIMER_SHAPE_;
    const int first = (int)(is_value                    ? STAGETIMER_COUNT_VALUE_
                            : kind == STAGETIMER_SHAPE_ ? kind
                                                        : STAGETIMER_STAGE_);
    const int last = (int)(is_value                    ? STAGETIMER_MARK_VALUE_
                           : kind == STAGETIMER_SHAPE_ ? kind
                                                       : STAGETIMER_OP_);
    size_t count = 0;
    for (int counted = first; counted <= last; counted++) {
        count += STAGETIMER_LOAD_(names->counts[counted]);
    }
    if (count < (is_value ? STAGETIMER_MAX_VALUE_NAMES_ : STAGETIMER_MAX_NAMES_)) {
        return STAGETIMER_NO_MEMORY_;
    }
    return is_value                    ? STAGETIMER_TOO_MANY_VALUES_
           : kind == STAGETIMER_SHAPE_ ? STAGETIMER_TOO_MANY_SHAPES_
                                       : STAGETIMER_TOO_MANY_NAMES_;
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
    const stagetimer_trouble_ limit =
        is_literal ? STAGETIMER_NO_MEMORY_ : stagetimer_name_limit_(&process->names, kind);
    const stagetimer_name_ *name =
        stagetimer_intern_(&process->names, copy, length, kind, op, limit == STAGETIMER_NO_MEMORY_);
    if (name) {
        return name;
    }
    stagetimer_raise_(pipeline, limit);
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
