#include "summary.h"
#include "warm_ups.h"

/* The `statistic` of a column that states each of a row's figures. */
static const double percents[WARM_UP_MEAN] = {STATED_MEAN, 50, 90, 99, 100};

typedef struct {
    request_groups *groups;
    summary_part *parts;
    uint32_t part_count; /* the first groups have one each */
} summing;

static summary_rows *rows_for(const summing *work, uint32_t group, const column *figures) {
    const bool is_time = !strcmp(map_key(&work->groups->run->metrics, figures->metric), METRIC_TIME);
    return is_time ? &work->parts[group].stages : &work->parts[group].values;
}

/* Columns come by metric and stage, so a row that is there already is the last. */
static summary_row *row_for(summary_rows *rows, const column *figures) {
    const column *last = rows->count ? rows->at[rows->count - 1].figures : NULL;
    if (!last || last->metric != figures->metric || last->stage != figures->stage) {
        APPEND(*rows, ((summary_row){.figures = figures}));
    }
    return &rows->at[rows->count - 1];
}

static void fill_row(summary_row *row, const column *figures, const request_group *group) {
    const bool is_stated = figures->statistic != EACH_REQUEST;
    row->requests = is_stated ? group->outcomes[OUTCOME_SUCCEEDED] : group->dealt.count;
    for (statistic each = MEAN; each <= HIGHEST; each++) {
        if (!is_stated || figures->statistic == percents[each]) {
            row->amounts[each] = each == MEAN ? amounts_mean(&group->dealt)
                                              : amounts_percentile(&group->dealt, percents[each]);
            row->has[each] = true;
        }
    }
}

static void add_rows(const summing *work, const column *figures, outcome how) {
    deal_column(work->groups, figures, how, NONE);
    for (uint32_t i = 0; i < work->groups->recipients.count; i++) {
        const uint32_t number = work->groups->recipients.at[i];
        const request_group *group = &work->groups->list.at[number];
        summary_row *row =
            number < work->part_count ? row_for(rows_for(work, number, figures), figures) : NULL;
        if (row && how == OUTCOME_WARM_UP) {
            row->amounts[WARM_UP_MEAN] = amounts_mean(&group->dealt);
            row->has[WARM_UP_MEAN] = true;
        } else if (row) {
            fill_row(row, figures, group);
        }
    }
}

typedef struct {
    const column *figures;
    uint32_t place; /* of the first column with this metric and stage */
} shown_column;

typedef LIST(shown_column) shown_columns;

static int in_table_order(const void *a, const void *b) {
    const shown_column *left = a;
    const shown_column *right = b;
    if (left->figures->metric != right->figures->metric) {
        return COMPARE(left->figures->metric, right->figures->metric);
    }
    if (left->figures->is_whole != right->figures->is_whole) {
        return left->figures->is_whole ? -1 : 1;
    }
    return COMPARE(left->place, right->place);
}

/* Times, counts and rates are shown for each stage. Marks and measures would crowd those out, so they are
 * shown for the whole request alone. A size is a count if the log has its rate. */
static bool *metrics_by_stage(const run_log *run) {
    bool *is_by_stage = allocate(run->units.count, sizeof *is_by_stage);
    bool *has_whole = allocate(run->units.count, sizeof *has_whole);
    map names = {0};
    for (uint32_t i = 0; i < run->columns.count; i++) {
        has_whole[run->columns.at[i].metric] |= run->columns.at[i].is_whole;
    }
    for (uint32_t metric = 0; metric < run->units.count; metric++) {
        map_text(&names, word_of(map_key(&run->metrics, metric)));
    }
    for (uint32_t metric = 0; metric < run->units.count; metric++) {
        const char *name = map_key(&run->metrics, metric);
        const unit kind = run->units.at[metric];
        is_by_stage[metric] = !has_whole[metric] || kind == UNIT_PLAIN || kind == UNIT_RATE ||
                              !strcmp(name, METRIC_TIME) ||
                              map_text(&names, word_of(format("%s/s", name))) < run->units.count;
    }
    return is_by_stage;
}

static shown_columns choose_columns(const run_log *run) {
    const bool *is_by_stage = metrics_by_stage(run);
    shown_columns shown = {0};
    map places = {0};
    for (uint32_t i = 0; i < run->columns.count; i++) {
        const column *figures = &run->columns.at[i];
        const uint32_t key[] = {figures->metric, figures->stage};
        if (figures->is_whole || is_by_stage[figures->metric]) {
            APPEND(shown, ((shown_column){figures, map_object(&places, key, sizeof key)}));
        }
    }
    SORT(shown, in_table_order);
    return shown;
}

static void add_parts(log_summary *made, const shown_columns *shown, const char *labels, size_t most_parts) {
    request_groups *groups = allocate(1, sizeof *groups);
    const uint32_t first = made->parts.count;
    *groups = group_requests(made->run, pipeline_names(made->run), labels);
    made->finest = groups;
    made->all_parts += groups->list.count;
    for (uint32_t i = 0; i < groups->list.count && made->parts.count < most_parts; i++) {
        APPEND(made->parts, ((summary_part){.groups = groups, .number = i}));
    }
    if (made->parts.count == first) {
        return;
    }
    const summing work = {groups, made->parts.at + first, made->parts.count - first};
    for (uint32_t i = 0; i < shown->count; i++) {
        add_rows(&work, shown->at[i].figures, OUTCOME_SUCCEEDED);
        add_rows(&work, shown->at[i].figures, OUTCOME_WARM_UP);
    }
    forget_dealt(groups);
    explain_tails(work.parts, work.part_count);
}

log_summary summarize(run_log *run, const char *labels, size_t most_parts) {
    log_summary made = {.run = run};
    const shown_columns shown = choose_columns(run);
    require_labels(run, labels);
    labels = labels ? labels : label_keys(run);
    mark_warm_ups(run, labels);
    add_parts(&made, &shown, NULL, most_parts);
    if (labels) {
        add_parts(&made, &shown, labels, most_parts);
    }
    for (uint32_t i = 0; i < run->requests.count; i++) {
        count_outcome(made.outcomes, run, i);
    }
    return made;
}
