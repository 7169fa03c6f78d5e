#include "verdict.h"
#include "src/cli/base/amount.h"

/* The median of an even number of samples lies between the middle two. */
static double figure_of(const samples *sorted, double percent) {
    if (percent == 50) {
        return (sorted->at[(sorted->count - 1) / 2].amount + sorted->at[sorted->count / 2].amount) / 2;
    }
    return samples_percentile(sorted, percent);
}

/* How bad an amount is, so that more is always worse. It is its own inverse. */
static double cost_of(double amount, const thresholds *limits) {
    return limits->lower_is_worse ? -amount : amount;
}

/* The cost of each run's figure, from the best. */
static samples costs_of(const run_samples *runs, double percent, const thresholds *limits) {
    samples costs = {0};
    for (uint32_t i = 0; i < runs->count; i++) {
        APPEND(costs, ((sample){cost_of(figure_of(&runs->at[i], percent), limits), i}));
    }
    samples_sort_by_amount(&costs);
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
 * sets the width of both. From four samples on the worst of the better run is left out, or else one warm-up
 * request would hide any change. */
static double gap_between(const samples *low, const samples *high, double percent, bool lower_is_worse) {
    const uint32_t least = STAGETIMER_MIN_(low->count, high->count);
    uint64_t above = (uint64_t)below_interval(least, 100 - percent) * low->count / least;
    uint64_t below = (uint64_t)below_interval(least, percent) * high->count / least;
    above += !above && !lower_is_worse && low->count >= 4;
    below += !below && lower_is_worse && high->count >= 4;
    return high->at[below].amount - low->at[low->count - 1 - above].amount;
}

/* A busy machine only makes a run worse, and may spoil most of them, so the best runs say most. This counts
 * the runs of one side that beat every run of the other. They are enough if equal sides would have so many
 * only one time in eight, or if they are all that the side has. */
static bool runs_are_apart(const samples *better, const samples *worse) {
    double chance = 1;
    uint32_t ahead = 0;
    for (; ahead < better->count && better->at[ahead].amount < worse->at[0].amount; ahead++) {
        chance *= (double)(better->count - ahead) / (better->count + worse->count - ahead);
    }
    return chance <= 1.0 / 8 || ahead == better->count;
}

static bool is_past(double change, double base, const thresholds *limits) {
    /* The last factor keeps a change of exactly the tolerance within it, however the product rounds. */
    return change > limits->min_delta && change > limits->tolerance * magnitude(base) * (1 + 1e-12);
}

static verdict verdict_on(const run_samples runs[SIDES], const samples costs[SIDES], double percent,
                          const thresholds *limits, bool is_tail) {
    const double base = costs[BASE].at[0].amount;
    const double change = costs[NEW].at[0].amount - base;
    const side worse = change > 0 ? NEW : BASE;
    const side better = change > 0 ? BASE : NEW;
    const verdict direction = change > 0 ? WORSE : BETTER;
    if (!is_past(magnitude(change), base, limits)) {
        return SAME;
    }
    if (runs[BASE].count > 1 || runs[NEW].count > 1) {
        return runs_are_apart(&costs[better], &costs[worse]) ? direction : NOISE;
    }
    const side low = limits->lower_is_worse ? worse : better;
    const side high = limits->lower_is_worse ? better : worse;
    const double gap = gap_between(runs[low].at, runs[high].at, percent, limits->lower_is_worse);
    return (is_tail ? is_past(gap, base, limits) : gap > 0) ? direction : NOISE;
}

static finding judge(const run_samples runs[SIDES], double percent, const thresholds *limits, bool is_tail) {
    const samples costs[SIDES] = {costs_of(&runs[BASE], percent, limits),
                                  costs_of(&runs[NEW], percent, limits)};
    finding found = {{0, 0}, runs[BASE].count ? MISSING : ADDED};
    if (costs[BASE].count && costs[NEW].count) {
        found.verdict = verdict_on(runs, costs, percent, limits, is_tail);
    }
    for (side each = BASE; each < SIDES; each++) {
        found.amounts[each] = costs[each].count ? cost_of(costs[each].at[0].amount, limits) : 0;
        release(costs[each].at);
    }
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
