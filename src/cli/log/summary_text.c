/* A log's summary, for a terminal and as JSON. */
#include "summary.h"

void put_outcomes(sink *out, const uint32_t outcomes[OUTCOMES]) {
    static const char *const words[OUTCOMES] = {"succeeded", "warm-up", "failed", "cancelled", "incomplete"};
    stagetimer_putf_(out, "%u %s", outcomes[OUTCOME_SUCCEEDED], words[OUTCOME_SUCCEEDED]);
    for (outcome each = OUTCOME_WARM_UP; each < OUTCOMES; each++) {
        if (outcomes[each]) {
            stagetimer_putf_(out, ", %u %s%s", outcomes[each], words[each],
                             each == OUTCOME_WARM_UP ? plural(outcomes[each]) : "");
        }
    }
}

void put_tail_sentence(sink *out, const summary_part *part) {
    const bool is_one = part->slow_requests == 1;
    stagetimer_putf_(out, "The slowest %s %ju<time>%s, which is %ju<time> more than a typical request",
                     is_one ? "request takes" : format("%u requests take", part->slow_requests),
                     whole_ns(part->whole.slowest_ns), is_one ? "" : " on average",
                     whole_ns(added_ns(&part->whole)));
    stagetimer_put_(out, part->causes.count ? ":" : ", and no stage adds much of that.");
}

const char *tail_footnote(const summary_part *part) {
    for (uint32_t i = 0; i < part->causes.count; i++) {
        if (!part->causes.at[i].has_share) {
            return "A stage without a share runs inside another stage, or at the same time.";
        }
    }
    return "";
}

bool has_warm_ups(const summary_rows *rows) {
    for (uint32_t i = 0; i < rows->count; i++) {
        if (rows->at[i].has[WARM_UP_MEAN]) {
            return true;
        }
    }
    return false;
}

static stagetimer_table_ rows_table(const summary_part *part, const summary_rows *rows, size_t limit) {
    const run_log *run = part->groups->run;
    const bool is_values = rows == &part->values;
    const statistic last = has_warm_ups(rows) ? WARM_UP_MEAN : HIGHEST;
    stagetimer_table_ table =
        new_table(format("%s,Requests,Mean,p50,p90,p99,Max%s", is_values ? "Value,In" : "Stage",
                         last == WARM_UP_MEAN ? ",Warm-up" : ""),
                  is_values ? 3 : 1);
    for (uint32_t i = 0; i < rows->count && i < limit; i++) {
        const summary_row *row = &rows->at[i];
        if (is_values) {
            name_cell(&table, map_key(&run->metrics, row->figures->metric));
        }
        name_cell(&table, stage_in(part, row));
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%u", row->requests);
        for (statistic each = MEAN; each <= last; each++) {
            if (row->has[each]) {
                amount_cell(&table, STAGETIMER_PLAIN_, run->units.at[row->figures->metric],
                            row->amounts[each]);
            } else {
                stagetimer_cell_(&table, STAGETIMER_PLAIN_, "");
            }
        }
    }
    return table;
}

stagetimer_table_ values_table(const summary_part *part, size_t limit) {
    return rows_table(part, &part->values, limit);
}

static stagetimer_table_ causes_table(const summary_part *part) {
    stagetimer_table_ table = new_table("Stage,If typical,If slow,Adds,Share", 1);
    for (uint32_t i = 0; i < part->causes.count; i++) {
        const cause *one = &part->causes.at[i];
        name_cell(&table, one->name);
        amount_cell(&table, STAGETIMER_PLAIN_, UNIT_TIME, one->typical_ns);
        amount_cell(&table, STAGETIMER_PLAIN_, UNIT_TIME, one->slowest_ns);
        amount_cell(&table, STAGETIMER_PLAIN_, UNIT_TIME, added_ns(one));
        stagetimer_cell_(&table, STAGETIMER_PLAIN_, one->has_share ? format("%d%%", one->percent) : "");
    }
    return table;
}

static void put_rows(sink *out, const summary_part *part, const summary_rows *rows, size_t limit,
                     FILE *stream) {
    if (rows->count) {
        stagetimer_table_ table = rows_table(part, rows, limit);
        stagetimer_put_(out, rows == &part->values ? "\n" : "");
        put_table(out, &table, stream);
        put_more(out, rows->count, limit);
    }
}

static void put_part(sink *out, const summary_part *part, size_t limit, FILE *stream) {
    const request_group *group = group_in(part);
    const char *name = group_name(group);
    const uint32_t count = requests_in(group->outcomes);
    stagetimer_putf_(out, "%s<text>%s%u %s%s, ", name, *name ? ": " : "", count,
                     part->groups->run->lines_are_calls ? "line" : "request", plural(count));
    put_outcomes(out, group->outcomes);
    stagetimer_put_(out, "\n");
    put_rows(out, part, &part->stages, limit, stream);
    put_rows(out, part, &part->values, limit, stream);
    if (part->slow_requests) {
        stagetimer_put_(out, "\n");
        put_tail_sentence(out, part);
        stagetimer_put_(out, "\n");
    }
    if (part->causes.count) {
        stagetimer_table_ table = causes_table(part);
        put_table(out, &table, stream);
        stagetimer_putf_(out, "%s%s", tail_footnote(part), *tail_footnote(part) ? "\n" : "");
    }
}

void put_summary_text(sink *out, const log_summary *made, size_t limit, FILE *stream) {
    for (uint32_t i = 0; i < made->parts.count && i < limit; i++) {
        stagetimer_put_(out, i ? "\n" : "");
        put_part(out, &made->parts.at[i], limit, stream);
    }
    if (made->all_parts > limit) {
        stagetimer_putf_(out, "\n%s and %zu more groups of requests; see --by and --limit\n",
                         stagetimer_ellipsis_(out), made->all_parts - limit);
    }
}

static void put_row_json(sink *out, const char *group, const char *stage, const summary_row *row) {
    static const char *const keys[STATISTICS] = {"mean", "p50", "p90", "p99", "max", "warm_up"};
    stagetimer_putf_(out, "{\"group\":\"%s<json>\",\"name\":\"%s<json>\",\"requests\":%u", group, stage,
                     row->requests);
    for (statistic each = MEAN; each < STATISTICS; each++) {
        if (row->has[each]) {
            stagetimer_putf_(out, ",\"%s_ms\":%ju<ms>", keys[each], whole_ns(row->amounts[each]));
        } else if (each != WARM_UP_MEAN) {
            stagetimer_putf_(out, ",\"%s_ms\":null", keys[each]);
        }
    }
    stagetimer_put_(out, "}");
}

void put_summary_json(sink *out, const log_summary *made, size_t limit) {
    size_t rows = 0;
    stagetimer_put_(out, "[");
    for (uint32_t i = 0; i < made->parts.count; i++) {
        const summary_part *part = &made->parts.at[i];
        const char *group = group_name(group_in(part));
        for (uint32_t stage = 0; stage < part->stages.count && rows < limit; stage++) {
            stagetimer_put_(out, rows++ ? ",\n" : "\n");
            put_row_json(out, group, stage_in(part, &part->stages.at[stage]), &part->stages.at[stage]);
        }
    }
    stagetimer_put_(out, "\n]\n");
}
