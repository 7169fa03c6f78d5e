#include "verdict.h"
#include "src/cli/base/amount.h"

/* The median of an even number of samples lies between the middle two. */
static double figure_of(const amounts *sorted, double percent) {
    if (percent == 50) {
        return (sorted->at[(sorted->count - 1) / 2] + sorted->at[sorted->count / 2]) / 2;
    }
    return amounts_percentile(sorted, percent);
}

/* How bad an amount is, so that more is always worse. It is its own inverse. */
static double cost_of(double amount, const thresholds *limits) {
    return limits->lower_is_worse ? -amount : amount;
}

/* The cost of each run's figure, from the best. */
static amounts costs_of(const run_samples *runs, double percent, const thresholds *limits) {
    amounts costs = {0};
    for (uint32_t i = 0; i < runs->count; i++) {
        APPEND(costs, cost_of(figure_of(&runs->at[i], percent), limits));
    }
    amounts_sort(&costs);
    return costs;
}

/* How many of `count` samples lie below a percentile's 95% confidence interval. The number below the true
 * percentile is binomial, whatever the distribution, and the interval is two of its deviations wide each way.
 */
static uint32_t below_interval(uint32_t count, double percent) {
    const double expected = count * percent / 100;
    const double variance = expected * (100 - percent) / 100;
    uint32_t below = STAGETIMER_MIN_((uint32_t)expected, count - 1);
    while (below && (expected - below) * (expected - below) < 4 * variance) {
        below--;
    }
    return below;
}

/* The distance between two runs' confidence intervals, which is negative if they overlap. The shorter run
 * sets the width of both. From four samples on the worst of the better run is left out, or else one request
 * that was held up would hide any change. */
static double gap_between(const amounts *low, const amounts *high, double percent, bool lower_is_worse) {
    const uint32_t least = STAGETIMER_MIN_(low->count, high->count);
    uint64_t above = (uint64_t)below_interval(least, 100 - percent) * low->count / least;
    uint64_t below = (uint64_t)below_interval(least, percent) * high->count / least;
    above += !above && !lower_is_worse && low->count >= 4;
    below += !below && lower_is_worse && high->count >= 4;
    return high->at[below] - low->at[low->count - 1 - above];
}

/* A busy machine only makes a run worse, and may spoil most of them, so the best runs say most. This counts
 * the runs of one side that beat every run of the other. They are enough if equal sides would have so many
 * only one time in eight, or if they are all that the side has. */
static bool best_runs_are_apart(const amounts *better, const amounts *worse) {
    double chance = 1;
    uint32_t ahead = 0;
    for (; ahead < better->count && better->at[ahead] < worse->at[0]; ahead++) {
        chance *= (double)(better->count - ahead) / (better->count + worse->count - ahead);
    }
    return chance <= 1.0 / 8 || ahead == better->count;
}

/* The rank test of Mann and Whitney, which uses every run. It counts the pairs of a base run and a new run in
 * which the new one is worse. They are enough if equal sides would have so many only one time in 200, which
 * is 2.58 standard deviations above half the pairs. */
static bool ranks_are_worse(const amounts costs[SIDES]) {
    const double pairs = (double)costs[BASE].count * costs[NEW].count;
    const double variance = pairs * (costs[BASE].count + costs[NEW].count + 1) / 12;
    double excess = -pairs / 2 - 0.5; /* the half makes a whole count fit the normal curve */
    for (uint32_t base = 0; base < costs[BASE].count; base++) {
        for (uint32_t changed = 0; changed < costs[NEW].count; changed++) {
            excess += (1 + COMPARE(costs[NEW].at[changed], costs[BASE].at[base])) / 2.0;
        }
    }
    return excess > 0 && excess * excess > 2.58 * 2.58 * variance;
}

static bool is_past(double change, double base, const thresholds *limits) {
    /* The last factor keeps a change of exactly the tolerance within it, however the product rounds. */
    return change > limits->min_delta && change > limits->tolerance * magnitude(base) * (1 + 1e-12);
}

static verdict verdict_on(const run_samples runs[SIDES], const amounts costs[SIDES], double percent,
                          const thresholds *limits, bool is_tail) {
    const double base = costs[BASE].at[0];
    const double change = costs[NEW].at[0] - base;
    const side worse = change > 0 ? NEW : BASE;
    const side better = change > 0 ? BASE : NEW;
    const verdict direction = change > 0 ? WORSE : BETTER;
    if (!is_past(magnitude(change), base, limits)) {
        return SAME;
    }
    if (runs[BASE].count > 1 || runs[NEW].count > 1) {
        return best_runs_are_apart(&costs[better], &costs[worse]) ? direction : NOISE;
    }
    const side low = limits->lower_is_worse ? worse : better;
    const side high = limits->lower_is_worse ? better : worse;
    const double gap = gap_between(runs[low].at, runs[high].at, percent, limits->lower_is_worse);
    return (is_tail ? is_past(gap, base, limits) : gap > 0) ? direction : NOISE;
}

/* A fault that spares one run, or a few, leaves the best run as it was. */
static void judge_median_runs(finding *found, const amounts costs[SIDES], const thresholds *limits) {
    const double base = figure_of(&costs[BASE], 50);
    const double changed = figure_of(&costs[NEW], 50);
    if (is_past(changed - base, base, limits) && ranks_are_worse(costs)) {
        *found = (finding){{cost_of(base, limits), cost_of(changed, limits)}, WORSE, true};
    }
}

static finding judge(const run_samples runs[SIDES], double percent, const thresholds *limits, bool is_tail) {
    const amounts costs[SIDES] = {costs_of(&runs[BASE], percent, limits),
                                  costs_of(&runs[NEW], percent, limits)};
    finding found = {.verdict = runs[BASE].count ? MISSING : ADDED};
    for (side each = BASE; each < SIDES; each++) {
        found.amounts[each] = costs[each].count ? cost_of(costs[each].at[0], limits) : 0;
    }
    if (costs[BASE].count && costs[NEW].count) {
        found.verdict = verdict_on(runs, costs, percent, limits, is_tail);
        if (found.verdict != WORSE) {
            judge_median_runs(&found, costs, limits);
        }
    }
    release(costs[BASE].at);
    release(costs[NEW].at);
    return found;
}

finding judge_percentile(const run_samples runs[SIDES], double percent, const thresholds *limits) {
    return judge(runs, percent, limits, false);
}

finding judge_tail(const run_samples runs[SIDES], double percent, const thresholds *limits) {
    const thresholds doubled = {2 * limits->tolerance, limits->min_delta, limits->lower_is_worse};
    return judge(runs, percent, &doubled, true);
}

verdict judge_share(const uint32_t wrong[SIDES], const uint32_t all[SIDES], bool from_none) {
    if (!all[BASE] || !all[NEW]) {
        return all[BASE] ? MISSING : ADDED;
    }
    const double change = (double)wrong[NEW] / all[NEW] - (double)wrong[BASE] / all[BASE];
    const double share = ((double)wrong[BASE] + wrong[NEW]) / ((double)all[BASE] + all[NEW]);
    const double variance = share * (1 - share) * (1.0 / all[BASE] + 1.0 / all[NEW]);
    if (change == 0) {
        return SAME;
    }
    /* With no success left there are no times to judge, and that must not pass. */
    const bool is_plain = (from_none && !wrong[BASE]) || wrong[NEW] == all[NEW];
    return !is_plain && change * change < 4 * variance ? NOISE : change > 0 ? WORSE : BETTER;
}
