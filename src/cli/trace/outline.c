#include "outline.h"

enum { LEVELS_WITHOUT_STAGES = 3 };

typedef struct {
    outline_node node;
    uint32_t first, after; /* its first child, and its next sibling */
} folded;

static folded *folded_at(const stagetimer_tree_ *tree, uint32_t at) {
    return (folded *)tree->items + at;
}

static void free_tree(void *tree) {
    stagetimer_free_tree_(tree);
}

static bool is_stage(const stagetimer_tree_ *ops, uint32_t at) {
    return stagetimer_op_at_(ops, at)->flags & PATH_STAGE || ops->nodes[at].name->kind == STAGETIMER_STAGE_;
}

static bool has_stages(const stagetimer_tree_ *ops) {
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < ops->count; at++) {
        if (stagetimer_op_at_(ops, at)->flags & PATH_STAGE) {
            return true;
        }
    }
    return false;
}

/* Sums the paths by their plain names. One that is left out passes its children to its parent. */
static void fold(stagetimer_tree_ *tree, const stagetimer_tree_ *ops, outline_kind kind) {
    const bool by_stages = kind == OUTLINE_STAGES && has_stages(ops);
    uint32_t *folded_as = allocate(ops->count, sizeof *folded_as);
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < ops->count; at++) {
        const stagetimer_node_ *path = &ops->nodes[at];
        const stagetimer_op_ *totals = stagetimer_op_at_(ops, at);
        const bool is_top =
            path->depth <= LEVELS_WITHOUT_STAGES && !(totals->flags & (PATH_NOT_WORK | PATH_CREDITED));
        folded_as[at] = path->parent == STAGETIMER_ROOT_ ? STAGETIMER_ROOT_ : folded_as[path->parent];
        if (kind == OUTLINE_STAGES && !(by_stages ? is_stage(ops, at) : is_top)) {
            continue;
        }
        folded_as[at] = path_under(tree, folded_as[at], path->name->plain);
        outline_node *node = &folded_at(tree, folded_as[at])->node;
        node->calls += totals->calls;
        node->total_ns += totals->total_ns;
        node->device_ns += totals->device_ns;
        node->weight_ns += kind == OUTLINE_HOST     ? totals->self_ns
                           : kind == OUTLINE_DEVICE ? totals->self_device_ns
                                                    : 0;
        if (kind == OUTLINE_DEVICE && totals->flags & PATH_CREDITED) { /* drawn as a frame in its launcher */
            node->weight_ns += totals->device_ns;
            folded_at(tree, folded_as[path->parent])->node.weight_ns -= totals->device_ns;
        }
    }
    release(folded_as);
}

static void weigh(const stagetimer_tree_ *tree, outline_kind kind) {
    for (uint32_t at = tree->count; at-- > STAGETIMER_FIRST_NODE_;) {
        folded *one = folded_at(tree, at);
        folded *parent = folded_at(tree, tree->nodes[at].parent);
        const uint64_t own_ns =
            kind == OUTLINE_STAGES ? STAGETIMER_MAX_(one->node.total_ns, one->node.device_ns) : 0;
        one->node.weight_ns = STAGETIMER_MAX_(one->node.weight_ns + one->node.inside.weight_ns, own_ns);
        one->node.name = tree->nodes[at].name;
        one->node.depth = tree->nodes[at].depth - 1;
        one->after = parent->first;
        parent->first = at;
        parent->node.inside.total_ns += one->node.total_ns;
        parent->node.inside.device_ns += one->node.device_ns;
        parent->node.inside.weight_ns += one->node.weight_ns;
    }
}

/* As in the library's own table. */
static void put_forward_first(const stagetimer_tree_ *tree) {
    uint32_t *first = &folded_at(tree, STAGETIMER_ROOT_)->first;
    for (uint32_t *link = first; *link; link = &folded_at(tree, *link)->after) {
        const uint32_t at = *link;
        if (!strcmp(tree->nodes[at].name->text, "forward")) {
            *link = folded_at(tree, at)->after;
            folded_at(tree, at)->after = *first;
            *first = at;
            return;
        }
    }
}

/* The least weight among the `most` heaviest nodes. A parent weighs no less than its child. */
static double least_weight(const stagetimer_tree_ *tree, uint32_t most, uint32_t most_levels) {
    samples weights = {0};
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        if (tree->nodes[at].depth <= most_levels) {
            APPEND(weights, ((sample){(double)folded_at(tree, at)->node.weight_ns, at}));
        }
    }
    samples_sort_by_amount(&weights);
    const double least = weights.count > most ? weights.at[weights.count - most].amount : 0;
    release(weights.at);
    return least;
}

typedef struct {
    const stagetimer_tree_ *tree;
    outline *made;
    double least_ns;
    uint32_t most_nodes, most_levels;
} choosing;

static void add_children(const choosing *work, uint32_t parent, uint64_t offset_ns) {
    for (uint32_t at = folded_at(work->tree, parent)->first; at; at = folded_at(work->tree, at)->after) {
        outline_node node = folded_at(work->tree, at)->node;
        if ((double)node.weight_ns >= work->least_ns && node.depth < work->most_levels &&
            work->made->nodes.count < work->most_nodes) {
            node.offset_ns = offset_ns;
            APPEND(work->made->nodes, node);
            add_children(work, at, offset_ns);
            offset_ns += node.weight_ns;
        }
    }
}

outline make_outline(const stagetimer_ops_ *ops, outline_kind kind, uint32_t most_nodes,
                     uint32_t most_levels) {
    outline made = {.has_stages = has_stages(&ops->tree)};
    stagetimer_tree_ *tree = allocate(1, sizeof *tree);
    *tree = stagetimer_new_tree_(sizeof(folded));
    defer(free_tree, tree);
    fold(tree, &ops->tree, kind);
    if (tree->count) {
        weigh(tree, kind);
        put_forward_first(tree);
        made.weight_ns = folded_at(tree, STAGETIMER_ROOT_)->node.inside.weight_ns;
        made.paths = tree->count - STAGETIMER_FIRST_NODE_;
        add_children(
            &(choosing){tree, &made, least_weight(tree, most_nodes, most_levels), most_nodes, most_levels},
            STAGETIMER_ROOT_, 0);
    }
    stagetimer_free_tree_(tree);
    return made;
}
