/* The part of a tree of ops that is worth drawing: its heaviest paths, without their shapes. */
#pragma once
#include "profile.h"

typedef enum {
    OUTLINE_STAGES, /* only stages, by their longer time; or the top levels of a trace that has none */
    OUTLINE_HOST,   /* every path, by self time on the host, as in the folded stacks */
    OUTLINE_DEVICE
} outline_kind;

typedef struct {
    const stagetimer_name_ *name;
    uint32_t depth; /* from 0 */
    uint64_t calls, total_ns, device_ns;
    uint64_t weight_ns; /* with all that is inside it */
    uint64_t offset_ns; /* the weight of all that comes before it */
    struct {
        uint64_t total_ns, device_ns, weight_ns;
    } inside; /* the sums of its children's */
} outline_node;

typedef struct {
    LIST(outline_node) nodes; /* each followed by those inside it, in the order first seen */
    uint64_t weight_ns;
    uint32_t paths; /* how many there were to choose from */
    bool has_stages;
} outline;

outline make_outline(const stagetimer_ops_ *ops, outline_kind kind, uint32_t most_nodes,
                     uint32_t most_levels);
