/* What makes the slowest requests slow: each stage's time in them, beside its time in a typical request. */
#include "summary.h"

enum { MOST_CAUSES = 5, MOST_TRIED = 12 };

typedef enum { BAND_OTHER, BAND_TYPICAL, BAND_SLOWEST, BANDS } band;

/* Where one part's bands lie among its requests, from the fastest. */
typedef struct {
    amounts totals;
    uint32_t *ties; /* for each place, how many requests with that place's time have their band */
    uint32_t first_typical, sizes[BANDS];
    double sums[BANDS]; /* of the column at hand */
    uint32_t next_row;
} banding;

/* The slowest tenth, and 2% either side of the median, so that no single request's accidents decide. */
static void place_bands(banding *bands) {
    const uint32_t count = bands->totals.count;
    amounts_sort(&bands->totals);
    bands->ties = allocate(count, sizeof *bands->ties);
    bands->first_typical = percentile_place(count, 50) - count / 50;
    bands->sizes[BAND_TYPICAL] = 2 * (count / 50) + 1;
    bands->sizes[BAND_SLOWEST] = STAGETIMER_MAX_(count / 10, 1U);
}

static band take_band(banding *bands, double total_ns) {
    const amounts *totals = &bands->totals;
    const uint32_t first_slowest = totals->count - bands->sizes[BAND_SLOWEST];
    const uint32_t end_of_typical = bands->first_typical + bands->sizes[BAND_TYPICAL];
    if (totals->count < 2 || total_ns < totals->at[bands->first_typical] ||
        (total_ns > totals->at[end_of_typical - 1] && total_ns < totals->at[first_slowest])) {
        return BAND_OTHER;
    }
    uint32_t place = 0;
    for (uint32_t high = totals->count; place < high;) {
        const uint32_t middle = place + (high - place) / 2;
        place = totals->at[middle] < total_ns ? middle + 1 : place;
        high = totals->at[middle] < total_ns ? high : middle;
    }
    place += bands->ties[place]++;
    return place >= first_slowest                                    ? BAND_SLOWEST
           : place >= bands->first_typical && place < end_of_typical ? BAND_TYPICAL
                                                                     : BAND_OTHER;
}

/* The banding of a request's part, or NULL if the request has no place in any. */
static banding *banding_of(const request_groups *groups, banding *all, uint32_t count, uint32_t number) {
    const request *one = &groups->run->requests.at[number];
    const bool is_timed = one->outcome == OUTCOME_SUCCEEDED && one->total_ns >= 0;
    return is_timed && group_of(groups, number) < count ? &all[group_of(groups, number)] : NULL;
}

/* Returns each request's band, and leaves the bands' total times in `sums`. */
static uint8_t *band_requests(const request_groups *groups, banding *all, uint32_t count) {
    const run_log *run = groups->run;
    uint8_t *bands = allocate(run->requests.count, sizeof *bands);
    for (uint32_t i = 0; i < run->requests.count; i++) {
        banding *part = banding_of(groups, all, count, i);
        if (part) {
            APPEND(part->totals, run->requests.at[i].total_ns);
        }
    }
    for (uint32_t part = 0; part < count; part++) {
        place_bands(&all[part]);
    }
    for (uint32_t i = 0; i < run->requests.count; i++) {
        banding *part = banding_of(groups, all, count, i);
        if (part) {
            bands[i] = (uint8_t)take_band(part, run->requests.at[i].total_ns);
            part->sums[bands[i]] += run->requests.at[i].total_ns;
        }
    }
    return bands;
}

/* Adds a stage's times to its rows. A request that did not run the stage counts as zero. */
static void add_band_times(summary_part *parts, banding *all, const uint8_t *bands, const column *times) {
    for (figure_walk walk = {.of = times}; next_figure(&walk);) {
        const band which = bands[walk.request];
        if (which == BAND_OTHER) {
            continue;
        }
        const uint32_t number = group_of(parts->groups, walk.request);
        banding *part = &all[number];
        while (parts[number].stages.at[part->next_row].figures !=
               times) { /* rows are in the columns' order */
            part->next_row++;
        }
        summary_row *row = &parts[number].stages.at[part->next_row];
        *(which == BAND_TYPICAL ? &row->typical_ns : &row->slowest_ns) += walk.amount / part->sizes[which];
    }
}

typedef struct {
    const cause *stages; /* from the longest */
    uint32_t count;
    double rounding_ns;
    double least_left_ns;
    unsigned best; /* a bit for each stage */
} fitting;

static bool fits(const cause *stage, const cause *left, double rounding_ns) {
    return stage->typical_ns <= left->typical_ns + rounding_ns &&
           stage->slowest_ns <= left->slowest_ns + rounding_ns;
}

static cause without(cause left, const cause *stage) {
    left.typical_ns -= stage->typical_ns;
    left.slowest_ns -= stage->slowest_ns;
    return left;
}

static void try_stages(fitting *work, uint32_t at, unsigned chosen, cause left) {
    if (at < work->count) {
        if (fits(&work->stages[at], &left, work->rounding_ns)) {
            try_stages(work, at + 1, chosen | 1U << at, without(left, &work->stages[at]));
        }
        try_stages(work, at + 1, chosen, left);
    } else if (left.typical_ns + left.slowest_ns < work->least_left_ns - work->rounding_ns) {
        work->least_left_ns = left.typical_ns + left.slowest_ns;
        work->best = chosen;
    }
}

static int longest_first(const void *a, const void *b) {
    const cause *left = a;
    const cause *right = b;
    const int order = COMPARE(right->typical_ns + right->slowest_ns, left->typical_ns + left->slowest_ns);
    return order ? order : strcmp(left->name, right->name);
}

/* A log does not say which stage is inside which. So the shares go to the stages that together come closest
 * to filling a request without overfilling it. Every choice among the longest is tried. */
static void give_shares(summary_part *part) {
    SORT(part->causes, longest_first);
    fitting work = {part->causes.at, STAGETIMER_MIN_(part->causes.count, (uint32_t)MOST_TRIED),
                    part->whole.typical_ns / 1000, 1e300, 0};
    cause left = part->whole;
    try_stages(&work, 0, 0, left);
    for (uint32_t i = 0; i < part->causes.count; i++) {
        cause *stage = &part->causes.at[i];
        stage->has_share = i < work.count ? work.best >> i & 1 : fits(stage, &left, work.rounding_ns);
        left = stage->has_share ? without(left, stage) : left;
    }
}

static int most_added_first(const void *a, const void *b) {
    const int order = COMPARE(added_ns(b), added_ns(a));
    return order ? order : longest_first(a, b);
}

/* Keeps the stages that add most, and adds a row for the rest. Each share is rounded so that their sum is. */
static void keep_chief_causes(summary_part *part) {
    cause rest = part->whole;
    uint32_t kept = 0;
    int percent = 0;
    SORT(part->causes, most_added_first);
    for (; kept < part->causes.count && kept < MOST_CAUSES; kept++) {
        cause *stage = &part->causes.at[kept];
        if (added_ns(stage) < added_ns(&part->whole) / 50) {
            break;
        }
        if (stage->has_share) {
            rest = without(rest, stage);
            const double so_far = 100 - added_ns(&rest) * 100 / added_ns(&part->whole);
            stage->percent = (int)STAGETIMER_MIN_(so_far + 0.5, 1e9) - percent;
            percent += stage->percent;
        }
    }
    part->causes.count = kept;
    if (kept && percent != 100) {
        APPEND(part->causes, ((cause){"(all the rest)", STAGETIMER_MAX_(rest.typical_ns, 0),
                                      STAGETIMER_MAX_(rest.slowest_ns, 0), true, 100 - percent}));
    }
}

static bool is_part_of_request(const run_log *run, const column *figures) {
    return !figures->is_whole && !strcmp(map_key(&run->metrics, figures->metric), METRIC_TIME) &&
           strcmp(map_key(&run->stages, figures->stage), MEAN_STEP) != 0;
}

static void explain_tail(summary_part *part, const banding *bands) {
    part->whole = (cause){.typical_ns = bands->sums[BAND_TYPICAL] / bands->sizes[BAND_TYPICAL],
                          .slowest_ns = bands->sums[BAND_SLOWEST] / bands->sizes[BAND_SLOWEST]};
    if (added_ns(&part->whole) < 1) {
        return;
    }
    part->slow_requests = bands->sizes[BAND_SLOWEST];
    for (uint32_t i = 0; i < part->stages.count; i++) {
        const summary_row *row = &part->stages.at[i];
        if (is_part_of_request(part->groups->run, row->figures)) {
            APPEND(part->causes, ((cause){stage_in(part, row), row->typical_ns, row->slowest_ns, false, 0}));
        }
    }
    give_shares(part);
    keep_chief_causes(part);
}

void explain_tails(summary_part *parts, uint32_t count) {
    const run_log *run = parts->groups->run;
    banding *all = allocate(count, sizeof *all);
    uint8_t *bands = band_requests(parts->groups, all, count);
    for (uint32_t i = 0; i < run->columns.count; i++) {
        if (is_part_of_request(run, &run->columns.at[i])) {
            add_band_times(parts, all, bands, &run->columns.at[i]);
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        explain_tail(&parts[i], &all[i]);
        release(all[i].totals.at);
        release(all[i].ties);
    }
    release(bands);
    release(all);
}
