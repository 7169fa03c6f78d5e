/* A doubly linked list whose entries are fields of their owners. All zeros is an empty list.
 *
 * Its `next` pointers make a whole list at every moment of a change. A signal handler can therefore follow
 * them, and a forked child can rebuild the rest from them. */
#pragma once
#include "platform.h"

typedef struct stagetimer_entry_ {
    struct stagetimer_entry_ *next, *previous;
} stagetimer_entry_;

typedef struct {
    stagetimer_entry_ *first, *last;
} stagetimer_list_;

static inline void *stagetimer_owner_(const stagetimer_entry_ *entry, size_t offset) {
    return entry ? (char *)entry - offset : NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): types and names cannot be put in parentheses */
/* The `type` whose `field` is the entry, or NULL for NULL. */
#define STAGETIMER_OWNER_(entry, type, field) ((type *)stagetimer_owner_(entry, offsetof(type, field)))

/* A loop over the owners, first to last. Its body must not remove the one that it is at. */
#define STAGETIMER_EACH_(type, owner, list, field)                                                           \
    for (type *owner = STAGETIMER_OWNER_((list).first, type, field); owner;                                  \
         owner = STAGETIMER_OWNER_(owner->field.next, type, field))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void stagetimer_append_(stagetimer_list_ *list, stagetimer_entry_ *entry) {
    stagetimer_entry_ **place = list->last ? &list->last->next : &list->first;
    entry->previous = list->last;
    entry->next = NULL;
    list->last = entry;
    STAGETIMER_STORE_(*place, entry);
}

static inline void stagetimer_remove_(stagetimer_list_ *list, const stagetimer_entry_ *entry) {
    stagetimer_entry_ **place = entry->previous ? &entry->previous->next : &list->first;
    STAGETIMER_CHECK_(*place == entry);
    STAGETIMER_STORE_(*place, entry->next);
    *(entry->next ? &entry->next->previous : &list->last) = entry->previous;
}

STAGETIMER_COLD_ void stagetimer_repair_list_(stagetimer_list_ *list) {
    list->last = NULL;
    for (stagetimer_entry_ *entry = list->first; entry; entry = entry->next) {
        entry->previous = list->last;
        list->last = entry;
    }
}
