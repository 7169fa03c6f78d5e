/* Folded stacks for flame graphs: "forward;diffuse;step 1234", in whole microseconds of self time. */
#pragma once
#include "../base/escape.h"
#include "ops.h"

/* The format has no escapes. A semicolon would split the frame, and a last word that is a number would be
 * read as a second count, so a colon and an underscore stand in. */
static inline void stagetimer_put_frame_(stagetimer_text_ *out, const char *name) {
    const char *space = strrchr(name, ' ');
    const bool ends_in_number = space && !space[1 + strspn(space + 1, "0123456789.")];
    while (*name) {
        if (*name == ';' || (name == space && ends_in_number)) {
            stagetimer_put_(out, *name++ == ';' ? ":" : "_");
        } else {
            stagetimer_put_character_(out, &name);
        }
    }
}

STAGETIMER_COLD_ void stagetimer_put_stacks_(stagetimer_text_ *out, stagetimer_ops_ *ops, bool device) {
    stagetimer_tree_ stacks = {NULL, NULL, 0, 0}; /* the same paths without their shapes */
    stagetimer_node_ *nodes = ops->tree.nodes;
    for (uint32_t at = 2; at < ops->tree.count && !out->error; at++) {
        const uint32_t parent = nodes[at].parent;
        nodes[at].twin = stagetimer_child_(&stacks, parent == STAGETIMER_ROOT_ ? parent : nodes[parent].twin,
                                           nodes[at].name->plain, NULL);
        if (nodes[at].twin) {
            stagetimer_sum_(&stacks.nodes[nodes[at].twin], &nodes[at].totals, 0, false);
        } else {
            out->error = ENOMEM;
        }
    }
    for (uint32_t at = 2; at < stacks.count; at++) {
        const stagetimer_totals_ *totals = &stacks.nodes[at].totals;
        const uint64_t us = ((device ? totals->self_device_ns : totals->self) + 500) / 1000;
        if (!us) {
            continue;
        }
        for (uint32_t up = at; up != STAGETIMER_ROOT_; up = stacks.nodes[up].parent) {
            stacks.nodes[stacks.nodes[up].parent].twin = up; /* the way back down */
        }
        for (uint32_t down = STAGETIMER_ROOT_; down != at;) {
            down = stacks.nodes[down].twin;
            stagetimer_put_frame_(out, stacks.nodes[down].name->text);
            stagetimer_put_(out, down == at ? " " : ";");
        }
        stagetimer_put_count_(out, us);
        stagetimer_put_(out, "\n");
    }
    stagetimer_tree_free_(&stacks);
}
