/* Folded stacks for flame graphs: "forward;diffuse;step 1234", in whole microseconds of self time. */
#pragma once
#include "../base/format.h"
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

/* Writes a stack, outermost frame first. A trace may nest too deep to recurse, so `frames` is scratch. */
static inline void stagetimer_put_frames_(stagetimer_text_ *out, const stagetimer_tree_ *stacks, uint32_t at,
                                          uint32_t *frames) {
    size_t count = 0;
    for (; at != STAGETIMER_ROOT_; at = stacks->nodes[at].parent) {
        frames[count++] = at;
    }
    while (count--) {
        stagetimer_put_frame_(out, stacks->nodes[frames[count]].name->text);
        stagetimer_put_(out, count ? ";" : "");
    }
}

STAGETIMER_COLD_ void stagetimer_put_stacks_(stagetimer_text_ *out, const stagetimer_ops_ *ops, bool device) {
    stagetimer_tree_ stacks = stagetimer_new_tree_(sizeof(uint64_t)); /* self times, by path without shapes */
    uint32_t *stack_of = (uint32_t *)calloc(ops->tree.count + 1, sizeof *stack_of);
    uint32_t *frames = (uint32_t *)calloc(ops->tree.count + 1, sizeof *frames);
    bool failed = !stack_of || !frames;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < ops->tree.count && !failed; at++) {
        const stagetimer_node_ *node = &ops->tree.nodes[at];
        const stagetimer_op_ *op = stagetimer_op_at_(&ops->tree, at);
        const uint32_t parent = node->parent == STAGETIMER_ROOT_ ? node->parent : stack_of[node->parent];
        stack_of[at] = stagetimer_child_(&stacks, parent, node->name->plain);
        failed = !stack_of[at] || !stacks.items;
        if (!failed) {
            ((uint64_t *)stacks.items)[stack_of[at]] += device ? op->self_device_ns : op->self_ns;
        }
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < stacks.count && !failed; at++) {
        const uint64_t us = stagetimer_divide_rounded_(((const uint64_t *)stacks.items)[at], 1000);
        if (us) {
            stagetimer_put_frames_(out, &stacks, at, frames);
            stagetimer_putf_(out, " %ju\n", us);
        }
    }
    stagetimer_fail_text_(out, failed ? ENOMEM : 0);
    free(frames);
    free(stack_of);
    stagetimer_free_tree_(&stacks);
}
