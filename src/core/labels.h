/* A request's labels. Outside the request they travel as one name, a label set, whose text is each key and
 * each value followed by NUL. */
#pragma once
#include "../base/format.h"
#include "accumulator.h"

enum { STAGETIMER_LABEL_SETS_MADE_ = 4096 };

/* Why a key cannot be used, or NULL. */
static inline const char *stagetimer_key_fault_(const char *key) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    static const char *const ours[] = {"pipeline", "stage", "outcome", "reason", "name", "le", "quantile"};
    if (!key || !*key || key[strspn(key, letters)] || (*key >= '0' && *key <= '9') ||
        !strncmp(key, "__", 2) || strlen(key) >= STAGETIMER_LABEL_SIZE_) {
        return "a key is up to 63 letters, digits and underscores, and starts with neither a digit nor __";
    }
    for (size_t i = 0; i < STAGETIMER_COUNT_(ours); i++) {
        if (!strcmp(key, ours[i])) {
            return "the metrics use that key themselves";
        }
    }
    return NULL;
}

/* Sets a label, or for an empty value removes it. Returns false if there is no room. */
static inline bool stagetimer_change_label_(stagetimer_labels_ *labels, const char *key, const char *value) {
    size_t at = 0;
    while (at < labels->count && strcmp(labels->items[at].key, key) < 0) {
        at++;
    }
    if (at < labels->count && !strcmp(labels->items[at].key, key)) {
        labels->count--;
        memmove(&labels->items[at], &labels->items[at + 1], (labels->count - at) * sizeof *labels->items);
    }
    if (!*value || labels->count == STAGETIMER_MAX_LABELS_) {
        return !*value;
    }
    memmove(&labels->items[at + 1], &labels->items[at], (labels->count - at) * sizeof *labels->items);
    labels->count++;
    stagetimer_copy_text_(labels->items[at].key, STAGETIMER_LABEL_SIZE_, key);
    stagetimer_copy_text_(labels->items[at].value, STAGETIMER_LABEL_SIZE_, value);
    return true;
}

/* The labels as one name; with `as_other`, with (other) for each value. NULL for no labels, without memory,
 * and for a new set past a limit. Names are never freed, so one pipeline may make only a part of the
 * process's, and sets of (other) get the same again. */
STAGETIMER_COLD_ const stagetimer_name_ *
stagetimer_label_set_(stagetimer_pipeline_ *pipeline, const stagetimer_labels_ *labels, bool as_other) {
    stagetimer_names_ *names = &pipeline->handle.process->names;
    char bytes[sizeof labels->items + 1];
    stagetimer_text_ text = stagetimer_buffer_text_(bytes, sizeof bytes);
    for (size_t i = 0; i < labels->count; i++) {
        const char *value = as_other ? "(other)" : labels->items[i].value;
        stagetimer_put_bytes_(&text, labels->items[i].key, strlen(labels->items[i].key) + 1);
        stagetimer_put_bytes_(&text, value, strlen(value) + 1);
    }
    const stagetimer_name_ *set =
        stagetimer_intern_(names, bytes, text.used, STAGETIMER_LABELS_, NULL, false);
    if (set || !text.used) {
        return set;
    }
    if (STAGETIMER_LOAD_(pipeline->label_sets_made) >= (size_t)STAGETIMER_LABEL_SETS_MADE_ << as_other ||
        STAGETIMER_LOAD_(names->counts[STAGETIMER_LABELS_]) >= (size_t)STAGETIMER_MAX_NAMES_ << as_other) {
        stagetimer_raise_(pipeline, STAGETIMER_TOO_MANY_LABELS_);
        return NULL;
    }
    STAGETIMER_ADD_(pipeline->label_sets_made, 1);
    return stagetimer_intern_(names, bytes, text.used, STAGETIMER_LABELS_, NULL, true);
}

static inline const char *stagetimer_label_value_(const char *key) {
    return key + strlen(key) + 1;
}

/* A set's keys, one by one. NULL starts and ends, and the set may be NULL. */
static inline const char *stagetimer_next_label_(const stagetimer_name_ *set, const char *key) {
    if (!set || !key) {
        return set ? set->text : NULL;
    }
    const char *value = stagetimer_label_value_(key);
    const char *next = value + strlen(value) + 1;
    return next < set->text + set->length ? next : NULL;
}

/* {"resolution":"1024"} */
STAGETIMER_COLD_ void stagetimer_put_labels_json_(stagetimer_text_ *out, const stagetimer_name_ *set) {
    stagetimer_put_(out, "{");
    for (const char *key = NULL; (key = stagetimer_next_label_(set, key)) != NULL;) {
        stagetimer_putf_(out, "%s\"%s\":\"%s<json>\"", key == set->text ? "" : ",", key,
                         stagetimer_label_value_(key));
    }
    stagetimer_put_(out, "}");
}

/* For people: ", resolution=1024". */
STAGETIMER_COLD_ void stagetimer_put_labels_text_(stagetimer_text_ *out, const stagetimer_name_ *set) {
    for (const char *key = NULL; (key = stagetimer_next_label_(set, key)) != NULL;) {
        stagetimer_putf_(out, ", %s=%s<text>", key, stagetimer_label_value_(key));
    }
}

/* Whether the set is one of those that the pipeline's summary tells apart. It becomes one if there is room.
 * Sets of (other) have some more room of their own. */
static inline bool stagetimer_admit_label_set_(stagetimer_pipeline_ *pipeline, const stagetimer_name_ *set,
                                               bool is_other) {
    const size_t room =
        is_other ? STAGETIMER_COUNT_(pipeline->label_sets) : (size_t)STAGETIMER_MAX_LABEL_SETS_;
    for (size_t i = 0; set && i < room; i++) {
        const stagetimer_name_ *admitted = STAGETIMER_LOAD_(pipeline->label_sets[i]);
        if ((!admitted && STAGETIMER_REPLACE_(pipeline->label_sets[i], &admitted, set)) || admitted == set) {
            return true;
        }
    }
    return false;
}

static inline void stagetimer_forget_label_sets_(stagetimer_pipeline_ *pipeline) {
    for (size_t i = 0; i < STAGETIMER_COUNT_(pipeline->label_sets); i++) {
        STAGETIMER_STORE_(pipeline->label_sets[i], NULL);
    }
}
