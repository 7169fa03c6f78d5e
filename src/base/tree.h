/* A tree of call paths. It knows only names and parents; what is kept for each node is its owner's choice,
 * and lies in a parallel array of items. Nodes are numbered as they are added, so parents come before
 * children. */
#pragma once
#include "names.h"

enum {
    STAGETIMER_NO_NODE_, /* "not recorded"; it has an item, which stays zero */
    STAGETIMER_ROOT_,
    STAGETIMER_FIRST_NODE_, /* the first that has a name */
    STAGETIMER_MAX_PATHS_ = 1 << 17
};

typedef struct {
    const stagetimer_name_ *name;
    uint32_t parent;
    uint32_t next;  /* in its hash bucket */
    uint32_t depth; /* 0 for the root */
} stagetimer_node_;

typedef struct {
    stagetimer_node_ *nodes; /* one allocation holds all three arrays */
    void *items;
    uint32_t *buckets; /* twice the capacity */
    uint32_t count;    /* 0 while it has no memory */
    uint32_t capacity; /* a power of two */
    size_t item_size;
} stagetimer_tree_;

static inline stagetimer_tree_ stagetimer_new_tree_(size_t item_size) {
    const stagetimer_tree_ tree = {NULL, NULL, NULL, 0, 0, item_size};
    return tree;
}

static inline void stagetimer_free_tree_(stagetimer_tree_ *tree) {
    free(tree->nodes); /* NOLINT(clang-analyzer-unix.Malloc): it misses the next line, so far down */
    *tree = stagetimer_new_tree_(tree->item_size);
}

STAGETIMER_ALWAYS_INLINE_ uint32_t *stagetimer_bucket_(const stagetimer_tree_ *tree, uint32_t parent,
                                                       const stagetimer_name_ *name) {
    return &tree->buckets[(name->hash + parent * 0x9E3779B1U) & (2 * tree->capacity - 1)];
}

/* The tree must have memory. */
STAGETIMER_ALWAYS_INLINE_ uint32_t stagetimer_find_(const stagetimer_tree_ *tree, uint32_t parent,
                                                    const stagetimer_name_ *name) {
    uint32_t at = *stagetimer_bucket_(tree, parent, name);
    while (STAGETIMER_RARELY_(tree->nodes[at].name != name || tree->nodes[at].parent != parent) && at) {
        at = tree->nodes[at].next;
    }
    return at;
}

/* Gives `copy`, which may be the tree itself, the same nodes and room for `capacity`. It gets the same items
 * too if they are of its own size, and otherwise zeros. */
STAGETIMER_COLD_ bool stagetimer_copy_tree_(stagetimer_tree_ *copy, const stagetimer_tree_ *tree,
                                            uint32_t capacity) {
    stagetimer_tree_ made = stagetimer_new_tree_(copy->item_size);
    made.count = STAGETIMER_MAX_(tree->count, (uint32_t)STAGETIMER_FIRST_NODE_);
    made.capacity = STAGETIMER_MAX_(capacity, 16U);
    made.nodes = (stagetimer_node_ *)calloc(made.capacity,
                                            sizeof *made.nodes + made.item_size + 2 * sizeof *made.buckets);
    if (!made.nodes) {
        return false;
    }
    made.items = made.nodes + made.capacity;
    made.buckets = (uint32_t *)(void *)((char *)made.items + made.capacity * made.item_size);
    if (tree->count && tree->item_size == made.item_size) {
        memcpy(made.items, tree->items, tree->count * made.item_size);
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        uint32_t *bucket = stagetimer_bucket_(&made, tree->nodes[at].parent, tree->nodes[at].name);
        made.nodes[at] = tree->nodes[at];
        made.nodes[at].next = *bucket;
        *bucket = at;
    }
    free(copy->nodes);
    *copy = made;
    return true;
}

/* A child in a tree that may be empty, or no node. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_look_up_(const stagetimer_tree_ *tree, uint32_t parent,
                                                  const stagetimer_name_ *name) {
    return tree->count && parent && name ? stagetimer_find_(tree, parent, name) : 0;
}

/* Finds or adds a child. Returns no node without memory, and under no node. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_child_(stagetimer_tree_ *tree, uint32_t parent,
                                                const stagetimer_name_ *name) {
    if (!parent || (!tree->count && !stagetimer_copy_tree_(tree, tree, 0))) {
        return STAGETIMER_NO_NODE_;
    }
    const uint32_t at = stagetimer_find_(tree, parent, name);
    if (at || (tree->count == tree->capacity && !stagetimer_copy_tree_(tree, tree, 2 * tree->capacity))) {
        return at;
    }
    uint32_t *bucket = stagetimer_bucket_(tree, parent, name);
    const stagetimer_node_ node = {name, parent, *bucket, tree->nodes[parent].depth + 1};
    tree->nodes[tree->count] = node;
    *bucket = tree->count;
    return tree->count++;
}
