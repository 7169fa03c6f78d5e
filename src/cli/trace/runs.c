#include "runs.h"
#include "src/cli/base/series.h"

#define JAX_CALL "PjitFunction("

typedef LIST(period) periods;

static bool is_named(const slice *one, const char *name) {
    return !is_on_device(one->kind) && !strcmp(one->name->plain->text, name);
}

/* JAX writes each call of a compiled function twice, one inside the other. */
static bool is_inside_namesake(const slices *all, const slice *one) {
    return one->parent != NONE && all->list.at[one->parent].name == one->name;
}

/* ONNX Runtime marks each run. In JAX a run is a call of the compiled function that takes most time. */
static const char *name_of_runs(const slices *all) {
    series functions = {0};
    const char *name = NULL;
    double most_ns = -1;
    for (const slice *one = all->list.at; one < all->list.at + all->list.count; one++) {
        if (!one->is_ours && is_named(one, "model_run")) {
            return "model_run";
        }
        if (starts_with(one->name->text, JAX_CALL) && !is_inside_namesake(all, one)) {
            samples_add(series_named(&functions, one->name->text), 0, (double)(one->end - one->start));
        }
    }
    for (uint32_t i = 0; i < functions.names.count; i++) {
        if (functions.lists.at[i].at[0].amount > most_ns) {
            most_ns = functions.lists.at[i].at[0].amount;
            name = functions.names.at[i];
        }
    }
    return name;
}

static int earliest_first(const void *a, const void *b) {
    return COMPARE(((const period *)a)->start, ((const period *)b)->start);
}

static void collect(periods found[PER_TRACE], const slices *all, const char *run_name) {
    periods forwards = {0};
    for (const slice *one = all->list.at; one < all->list.at + all->list.count; one++) {
        const period time = {one->start, one->end};
        const bool is_forward = one->is_ours && is_named(one, "forward");
        if (is_forward && one->kind == SLICE_SPAN) {
            APPEND(found[PER_REQUEST], time);
        } else if (is_forward && one->parent == NONE) {
            APPEND(forwards, time);
        }
        if (one->note != NONE && all->notes.at[one->note].is_step && one->kind < SLICE_SPAN) {
            APPEND(found[PER_STEP], time);
        }
        if (run_name && is_named(one, run_name) && !is_inside_namesake(all, one)) {
            APPEND(found[PER_RUN], time);
        }
    }
    /* An explicit request is a span, and a thread that joins it may have a forward too. */
    found[PER_REQUEST] = found[PER_REQUEST].count ? found[PER_REQUEST] : forwards;
}

/* For two periods or more. A first one that overlaps the second cannot be cut out of the trace, and so stays.
 */
static bool starts_with_warm_up(const periods *sorted) {
    amounts later = {0};
    for (uint32_t i = 1; i < sorted->count; i++) {
        APPEND(later, (double)(sorted->at[i].end - sorted->at[i].start));
    }
    amounts_sort(&later);
    return sorted->at[0].end <= sorted->at[1].start &&
           is_unlike((double)(sorted->at[0].end - sorted->at[0].start), &later, 0);
}

repeats find_repeats(const slices *all) {
    repeats made = {.run_name = name_of_runs(all), .all = {INT64_MAX, INT64_MIN}};
    periods found[PER_TRACE] = {{0}};
    /* JAX does a run's work later, on other threads and with no link, so its first run cannot be cut out. */
    bool may_be_warm_up = !made.run_name || !starts_with(made.run_name, JAX_CALL);
    collect(found, all, made.run_name);
    for (trace_divisor each = PER_REQUEST; each < PER_TRACE; each++) {
        const periods *times = &found[each];
        SORT(found[each], earliest_first);
        if (may_be_warm_up && times->count > 1 && starts_with_warm_up(times)) {
            made.warm_up = times->at[0];
        }
        may_be_warm_up = may_be_warm_up && !times->count; /* a request's first step is none */
        for (uint32_t i = 0; i < times->count; i++) {
            const period *time = &times->at[i];
            if (time->start < made.warm_up.start || time->start >= made.warm_up.end) {
                made.counts[each]++;
                made.all = (period){STAGETIMER_MIN_(made.all.start, time->start),
                                    STAGETIMER_MAX_(made.all.end, time->end)};
            }
        }
    }
    return made;
}
