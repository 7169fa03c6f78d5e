/* Call paths, each stored once for the whole process, so that they compare by address. Like a name, a path
 * never changes and is never removed, and neither finding nor adding one takes a lock. */
#pragma once
#include "../base/tree.h"

enum { STAGETIMER_PATH_BUCKETS_ = 1 << 14 };

typedef struct stagetimer_path_ {
    const stagetimer_name_ *name;
    const struct stagetimer_path_ *parent; /* NULL for the root */
    const struct stagetimer_path_ *plain;  /* the same path without any op's shapes */
    uint32_t number;                       /* in trace events; higher than its parent's */
    uint32_t depth;                        /* 0 for the root */
    uint32_t namesake_depth;               /* of the nearest path around it that has the same name, or 0 */
    struct stagetimer_path_ *next;         /* in its bucket */
} stagetimer_path_;

typedef struct {
    stagetimer_path_ root;
    uint32_t count; /* atomic: the next path's number */
    stagetimer_path_ *buckets[STAGETIMER_PATH_BUCKETS_];
} stagetimer_paths_;

static inline void stagetimer_init_paths_(stagetimer_paths_ *paths, const stagetimer_name_ *root_name) {
    paths->root.name = root_name;
    paths->root.plain = &paths->root;
    paths->root.number = STAGETIMER_ROOT_;
    paths->count = STAGETIMER_FIRST_NODE_;
}

STAGETIMER_ALWAYS_INLINE_ uint32_t stagetimer_path_hash_(const stagetimer_path_ *parent,
                                                         const stagetimer_name_ *name) {
    return name->hash + parent->number * 0x9E3779B1U;
}

/* Finds a path, or with `add` adds it. NULL if it is missing, or without memory. */
STAGETIMER_COLD_ const stagetimer_path_ *stagetimer_intern_path_(stagetimer_paths_ *paths,
                                                                 const stagetimer_path_ *parent,
                                                                 const stagetimer_name_ *name, bool add) {
    stagetimer_path_ **bucket =
        &paths->buckets[stagetimer_path_hash_(parent, name) % STAGETIMER_PATH_BUCKETS_];
    for (;;) {
        stagetimer_path_ *first = STAGETIMER_LOAD_(*bucket);
        for (const stagetimer_path_ *path = first; path; path = path->next) {
            if (path->name == name && path->parent == parent) {
                return path;
            }
        }
        stagetimer_path_ *added = add ? (stagetimer_path_ *)calloc(1, sizeof *added) : NULL;
        if (!added) {
            return NULL;
        }
        const stagetimer_path_ *namesake = parent;
        while (namesake->parent && namesake->name != name) {
            namesake = namesake->parent;
        }
        added->name = name;
        added->parent = parent;
        added->plain = name->plain == name && parent->plain == parent
                           ? added
                           : stagetimer_intern_path_(paths, parent->plain, name->plain, true);
        added->number = STAGETIMER_ADD_(paths->count, 1) - 1;
        added->depth = parent->depth + 1;
        added->namesake_depth = namesake->depth;
        added->next = first;
        if (added->plain && STAGETIMER_REPLACE_(*bucket, &first, added)) {
            return added;
        }
        add = added->plain != NULL;
        free(added); /* another thread changed the bucket, perhaps by adding this very path */
    }
}

/* Makes `tree` hold every path, each at its own number and with an item of zeros. A number that no path has
 * gets the root's name. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_copy_paths_(stagetimer_tree_ *tree, const stagetimer_paths_ *paths) {
    const uint32_t count = STAGETIMER_LOAD_(paths->count);
    const stagetimer_node_ unused = {paths->root.name, STAGETIMER_ROOT_, 0, 1};
    uint32_t capacity = 16;
    while (capacity < count) {
        capacity *= 2;
    }
    if (!stagetimer_copy_tree_(tree, tree, capacity)) {
        return false;
    }
    for (; tree->count < count; tree->count++) {
        tree->nodes[tree->count] = unused;
    }
    for (size_t i = 0; i < STAGETIMER_PATH_BUCKETS_; i++) {
        for (const stagetimer_path_ *path = STAGETIMER_LOAD_(paths->buckets[i]); path; path = path->next) {
            const stagetimer_node_ node = {path->name, path->parent->number, 0, path->depth};
            if (path->number < count) {
                tree->nodes[path->number] = node;
            }
        }
    }
    return true;
}
