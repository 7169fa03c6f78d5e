/* A request's labels. They travel as one name, a label set, whose text is each key and each value followed by
 * NUL, in the order of the keys. A request has its own copy. A set is interned only when the summary tells it
 * apart from others, or a trace needs it. */
#pragma once
#include "../base/format.h"
#include "pipeline.h"

enum {
    STAGETIMER_MAX_LABELS_ = 8,
    STAGETIMER_LABEL_KEY_SIZE_ = 64,
    STAGETIMER_LABELS_SIZE_ = STAGETIMER_MAX_LABELS_ * (STAGETIMER_LABEL_KEY_SIZE_ + STAGETIMER_NAME_SIZE_),
    STAGETIMER_LABEL_SETS_MADE_ = 4096
};

typedef struct {
    stagetimer_name_ set;
    char text[STAGETIMER_LABELS_SIZE_ + 2]; /* the last two stay NUL, for a reader that has no lock */
} stagetimer_labels_;

/* Why a key cannot be used, or NULL. */
static inline const char *stagetimer_key_fault_(const char *key) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    static const char *const ours[] = {"pipeline", "pipeline_copy", "stage", "outcome",
                                       "reason",   "name",          "le",    "quantile"};
    if (!key || !*key || key[strspn(key, letters)] || (*key >= '0' && *key <= '9') ||
        !strncmp(key, "__", 2) || strlen(key) >= STAGETIMER_LABEL_KEY_SIZE_) {
        return "a key is up to 63 letters, digits and underscores, and starts with neither a digit nor __";
    }
    for (size_t i = 0; i < STAGETIMER_COUNT_(ours); i++) {
        if (!strcmp(key, ours[i])) {
            return "the metrics use that key themselves";
        }
    }
    return NULL;
}

static inline const char *stagetimer_label_value_(const char *key) {
    return key + strlen(key) + 1;
}

/* A set's keys, one by one. NULL starts and ends, and the set may be NULL. */
static inline const char *stagetimer_next_label_(const stagetimer_name_ *set, const char *key) {
    if (!set || !set->length) {
        return NULL;
    }
    const char *next = key ? stagetimer_label_value_(stagetimer_label_value_(key)) : set->text;
    return next < set->text + set->length ? next : NULL;
}

static inline void stagetimer_put_label_pair_(stagetimer_text_ *text, const char *key, const char *value) {
    stagetimer_put_bytes_(text, key, strlen(key) + 1);
    stagetimer_put_bytes_(text, value, strlen(value) + 1);
}

/* Sets a label, or for an empty value removes it. Returns false if there is no room. */
STAGETIMER_COLD_ bool stagetimer_change_label_(stagetimer_labels_ *labels, const char *key,
                                               const char *given) {
    char value[STAGETIMER_NAME_SIZE_];
    char bytes[sizeof labels->text];
    stagetimer_text_ text = stagetimer_buffer_text_(bytes, sizeof bytes);
    bool is_placed = !stagetimer_copy_text_(value, sizeof value, given);
    size_t count = !is_placed;
    for (const char *each = stagetimer_next_label_(&labels->set, NULL); each || !is_placed;
         each = each ? stagetimer_next_label_(&labels->set, each) : NULL) {
        const int order = each ? strcmp(each, key) : 1;
        if (order >= 0 && !is_placed) {
            stagetimer_put_label_pair_(&text, key, value);
            is_placed = true;
        }
        if (each && order) {
            stagetimer_put_label_pair_(&text, each, stagetimer_label_value_(each));
            count++;
        }
    }
    if (count <= STAGETIMER_MAX_LABELS_) {
        memcpy(labels->text, bytes, text.used);
        labels->set.length = text.used;
    }
    return count <= STAGETIMER_MAX_LABELS_;
}

/* Finds the interned copy of a set, or with `add` makes it; with `as_other`, each value is (other). NULL if
 * it is missing, or without memory. */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_intern_labels_(stagetimer_process_ *process,
                                                                   const stagetimer_name_ *set, bool as_other,
                                                                   bool add) {
    char bytes[STAGETIMER_LABELS_SIZE_ + 1];
    stagetimer_text_ text = stagetimer_buffer_text_(bytes, sizeof bytes);
    for (const char *key = NULL; (key = stagetimer_next_label_(set, key)) != NULL;) {
        stagetimer_put_label_pair_(&text, key, as_other ? "(other)" : stagetimer_label_value_(key));
    }
    return stagetimer_intern_(&process->names, bytes, text.used, STAGETIMER_LABELS_, NULL, add);
}

/* Finds a set among those that the pipeline tells apart, or with `add` adds it. Needs the pipeline's lock. */
STAGETIMER_COLD_ size_t stagetimer_place_of_labels_locked_(stagetimer_pipeline_ *pipeline,
                                                           const stagetimer_name_ *labels, bool as_other,
                                                           bool add) {
    stagetimer_label_sets_ *sets = &pipeline->label_sets;
    const stagetimer_name_ *set =
        stagetimer_intern_labels_(pipeline->handle.process, labels, as_other, false);
    size_t at = 0;
    /* Names are never freed, and each reset makes room for more sets. */
    if (!set && add && (as_other || sets->admitted++ < STAGETIMER_LABEL_SETS_MADE_)) {
        set = stagetimer_intern_labels_(pipeline->handle.process, labels, as_other, true);
    }
    while (at < sets->count && sets->items[at].set != set) {
        at++;
    }
    if (at == sets->count && set && add) {
        sets->items[at].set = set;
        sets->items[at].has_succeeded = false;
        sets->count++;
        sets->others += as_other;
    }
    return at;
}

/* The labels that the summary and the metrics file a request under. Any request can take one of the first 64
 * places. A request that `succeeds` can take one of 64 more, so that rejected requests with mistyped labels
 * never crowd out the real ones. Past those places, each value becomes (other). Past 16 such sets of (other),
 * the request is filed under no labels. */
static inline const stagetimer_name_ *
stagetimer_admit_labels_(stagetimer_pipeline_ *pipeline, const stagetimer_name_ *labels, bool succeeds) {
    stagetimer_label_sets_ *sets = &pipeline->label_sets;
    stagetimer_lock_(&pipeline->lock);
    const bool has_room = sets->count - sets->others < STAGETIMER_MAX_LABEL_SETS_ ||
                          (succeeds && sets->succeeded < STAGETIMER_MAX_LABEL_SETS_);
    size_t at = stagetimer_place_of_labels_locked_(pipeline, labels, false, has_room);
    if (at == sets->count) {
        stagetimer_raise_(pipeline, STAGETIMER_TOO_MANY_LABELS_);
        at = stagetimer_place_of_labels_locked_(pipeline, labels, true, sets->others < 16);
    } else if (succeeds && !sets->items[at].has_succeeded) {
        sets->items[at].has_succeeded = true;
        sets->succeeded++;
    }
    const stagetimer_name_ *admitted = at < sets->count ? sets->items[at].set : NULL;
    stagetimer_unlock_(&pipeline->lock);
    return admitted;
}

/* A lasting copy of a request's labels, for a trace; or NULL. Names are never freed, so a pipeline may make
 * only so many. After those it makes as many again in which each value is (other). */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_labels_for_trace_(stagetimer_pipeline_ *pipeline,
                                                                      const stagetimer_labels_ *labels) {
    const stagetimer_name_ *set = NULL;
    for (size_t round = 1; round <= 2 && !set && labels && labels->set.length; round++) {
        set = stagetimer_intern_labels_(pipeline->handle.process, &labels->set, round == 2, false);
        if (!set && STAGETIMER_LOAD_(pipeline->label_sets.made) < round * STAGETIMER_LABEL_SETS_MADE_) {
            STAGETIMER_ADD_(pipeline->label_sets.made, 1);
            set = stagetimer_intern_labels_(pipeline->handle.process, &labels->set, round == 2, true);
        }
        stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_TOO_MANY_LABELS_, !set);
    }
    return set;
}

/* {"resolution":"1024"} */
STAGETIMER_COLD_ void stagetimer_put_labels_json_(stagetimer_text_ *out, const stagetimer_name_ *set) {
    stagetimer_put_(out, "{");
    for (const char *key = NULL; (key = stagetimer_next_label_(set, key)) != NULL;) {
        stagetimer_putf_(out, "%s\"%s<json>\":\"%s<json>\"", key == set->text ? "" : ",", key,
                         stagetimer_label_value_(key));
    }
    stagetimer_put_(out, "}");
}

/* For people: ", resolution=1024". */
STAGETIMER_COLD_ void stagetimer_put_labels_text_(stagetimer_text_ *out, const stagetimer_name_ *set) {
    for (const char *key = NULL; (key = stagetimer_next_label_(set, key)) != NULL;) {
        stagetimer_putf_(out, ", %s<text>=%s<text>", key, stagetimer_label_value_(key));
    }
}
