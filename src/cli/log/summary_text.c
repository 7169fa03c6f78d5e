/* A log's summary, for a terminal and as JSON. */
#include "summary.h"

static const unsigned percents[] = {50, 90, 99, 100};

void put_outcomes(sink *out, const uint32_t outcomes[OUTCOMES]) {
    static const char *const words[OUTCOMES] = {"succeeded", "failed", "cancelled", "incomplete"};
    stagetimer_putf_(out, "%u %s", outcomes[OUTCOME_SUCCEEDED], words[OUTCOME_SUCCEEDED]);
    for (outcome each = OUTCOME_FAILED; each < OUTCOMES; each++) {
        if (outcomes[each]) {
            stagetimer_putf_(out, ", %u %s", outcomes[each], words[each]);
        }
    }
}

void put_tail_sentence(sink *out, const summary_part *part) {
    const bool is_one = part->slow_requests == 1;
    stagetimer_putf_(out, "The slowest %s %ju<time>%s, which is %ju<time> more than the median request",
                     is_one ? "request takes" : format("%u requests take", part->slow_requests),
                     whole_ns(part->whole.slowest_ns), is_one ? "" : " on average",
                     whole_ns(added_ns(&part->whole)));
    stagetimer_put_(out, part->causes.count ? ":" : ", all of it outside the stages.");
}

static void add_statistics(stagetimer_table_ *table, unit kind, const samples *sorted) {
    stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%u", sorted->count);
    amount_cell(table, STAGETIMER_PLAIN_, kind, samples_mean(sorted));
    for (size_t i = 0; i < STAGETIMER_COUNT_(percents); i++) {
        amount_cell(table, STAGETIMER_PLAIN_, kind, samples_percentile(sorted, percents[i]));
    }
}

static stagetimer_table_ stages_table(const series *stages, size_t limit) {
    stagetimer_table_ table = new_table("Stage,Requests,Mean,p50,p90,p99,Max", 1);
    for (uint32_t i = 0; i < stages->lists.count && i < limit; i++) {
        name_cell(&table, stages->names.at[i]);
        add_statistics(&table, UNIT_TIME, &stages->lists.at[i]);
    }
    return table;
}

stagetimer_table_ values_table(const summary_part *part, size_t limit) {
    stagetimer_table_ table = new_table("Value,In,Requests,Mean,p50,p90,p99,Max", 3);
    for (uint32_t i = 0; i < part->values.count && i < limit; i++) {
        const summary_value *value = &part->values.at[i];
        name_cell(&table, value->metric);
        name_cell(&table, value->stage);
        add_statistics(&table, value->unit, value->sorted);
    }
    return table;
}

static stagetimer_table_ causes_table(const summary_part *part) {
    stagetimer_table_ table = new_table("Stage,Median,Slowest,Adds,Share", 1);
    for (uint32_t i = 0; i < part->causes.count; i++) {
        const tail_share *cause = &part->causes.at[i];
        name_cell(&table, cause->stage);
        amount_cell(&table, STAGETIMER_PLAIN_, UNIT_TIME, cause->median_ns);
        amount_cell(&table, STAGETIMER_PLAIN_, UNIT_TIME, cause->slowest_ns);
        amount_cell(&table, STAGETIMER_PLAIN_, UNIT_TIME, added_ns(cause));
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%.0f%%",
                          added_ns(cause) * 100 / added_ns(&part->whole));
    }
    return table;
}

static void put_part(sink *out, const log_summary *made, const summary_part *part, size_t limit,
                     FILE *stream) {
    const request_group *group = part->group;
    const uint32_t count = requests_in(group->outcomes);
    stagetimer_table_ table;
    stagetimer_putf_(out, "%s<text>%s%u %s%s, ", group->name, *group->name ? ": " : "", count,
                     made->run->lines_are_calls ? "line" : "request", plural(count));
    put_outcomes(out, group->outcomes);
    stagetimer_put_(out, "\n");
    if (group->stages.lists.count) {
        table = stages_table(&group->stages, limit);
        put_table(out, &table, stream);
        put_more(out, group->stages.lists.count, limit);
    }
    if (part->values.count) {
        stagetimer_put_(out, "\n");
        table = values_table(part, limit);
        put_table(out, &table, stream);
        put_more(out, part->values.count, limit);
    }
    if (part->slow_requests) {
        stagetimer_put_(out, "\n");
        put_tail_sentence(out, part);
        stagetimer_put_(out, "\n");
    }
    if (part->causes.count) {
        table = causes_table(part);
        put_table(out, &table, stream);
    }
}

void put_summary_text(sink *out, const log_summary *made, size_t limit, FILE *stream) {
    for (uint32_t i = 0; i < made->parts.count && i < limit; i++) {
        stagetimer_put_(out, i ? "\n" : "");
        put_part(out, made, &made->parts.at[i], limit, stream);
    }
    if (made->parts.count > limit) {
        stagetimer_putf_(out, "\n%s and %zu more groups of requests; see --by and --limit\n",
                         stagetimer_ellipsis_(out), made->parts.count - limit);
    }
}

void put_summary_json(sink *out, const log_summary *made, size_t limit) {
    size_t rows = 0;
    stagetimer_put_(out, "[");
    for (uint32_t i = 0; i < made->parts.count; i++) {
        const request_group *group = made->parts.at[i].group;
        for (uint32_t stage = 0; stage < group->stages.lists.count && rows < limit; stage++) {
            const samples *times = &group->stages.lists.at[stage];
            stagetimer_putf_(
                out, "%s\n{\"group\":\"%s<json>\",\"name\":\"%s<json>\",\"requests\":%u,\"mean_ms\":%ju<ms>",
                rows++ ? "," : "", group->name, group->stages.names.at[stage], times->count,
                whole_ns(samples_mean(times)));
            stagetimer_putf_(
                out, ",\"p50_ms\":%ju<ms>,\"p90_ms\":%ju<ms>,\"p99_ms\":%ju<ms>,\"max_ms\":%ju<ms>}",
                whole_ns(samples_percentile(times, 50)), whole_ns(samples_percentile(times, 90)),
                whole_ns(samples_percentile(times, 99)), whole_ns(samples_percentile(times, 100)));
        }
    }
    stagetimer_put_(out, "\n]\n");
}
