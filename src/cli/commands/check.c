/* `stagetimer check`: whether viewers will load a trace properly, and if not, why and where. */
#include "command.h"
#include "src/cli/trace/slices.h"

enum { SHOWN_OF_A_KIND = 10, FILE_FAULT = FAULT_KINDS /* and up, by flaw_kind */ };

typedef struct {
    trace *reader;
    slices *slices;
    LIST(place) places; /* of each event */
    uint64_t counts[FILE_FAULT + FLAW_FATAL + 1], faults, shown;
} checking;

static void print_line(const char *where, const char *message) {
    sink line = new_sink();
    stagetimer_putf_(&line, "%s<text>: %s<text>\n", where, message);
    print(&line, stdout);
}

/* Counts a fault, and returns whether it is among those to show. */
static bool count_fault(checking *check, int kind) {
    const bool shown = ++check->counts[kind] <= SHOWN_OF_A_KIND;
    check->faults++;
    check->shown += shown;
    return shown;
}

static void on_flaw(source *file, flaw_kind kind, place where, const char *message) {
    if (kind == FLAW_NOTE) {
        print_line(source_locate(file, where), format("note: %s", message));
    } else if (count_fault(file->user, FILE_FAULT + (int)kind)) {
        print_line(source_locate(file, where), message);
    }
    if (kind == FLAW_FATAL) {
        stop(EXIT_FOUND);
    }
}

static void on_event(void *user, const trace_event *event) {
    checking *check = user;
    APPEND(check->places, input_place(&check->reader->in, event->text.at));
    slices_add(check->slices, event);
}

static const char *quoted(const stagetimer_name_ *name) {
    char shortened[80];
    stagetimer_copy_text_(shortened, sizeof shortened, name->plain->text);
    return format("\"%s\"", shortened);
}

static const char *explain(const checking *check, const slice_fault *fault) {
    if (fault->kind == FAULT_UNOPENED) {
        return "this event ends a slice that never began";
    }
    const place where = check->places.at[fault->other_event];
    const char *name = quoted(fault->name);
    const char *other = format("%s at %ju:%ju", quoted(fault->other_name), where.line, where.column);
    switch (fault->kind) {
    case FAULT_NO_TIME:
        return format("%s lacks \"ts\" or \"dur\"", name);
    case FAULT_NEGATIVE:
        return format("%s has a negative duration", name);
    case FAULT_STRAY:
        return format("%s has a stray time, far from the other events'", name);
    case FAULT_UNCLOSED:
        return format("%s is unclosed: it begins and never ends", name);
    case FAULT_OVERLAP:
        return format("%s overlaps %s: it starts inside it and ends %ju<time> after it", name, other,
                      (uint64_t)fault->excess_ns);
    default:
        return format("%s starts with its parent %s but is written first, so viewers swap them", name, other);
    }
}

static int in_file_order(const void *a, const void *b) {
    const slice_fault *left = a;
    const slice_fault *right = b;
    return left->event != right->event ? COMPARE(left->event, right->event)
                                       : COMPARE(left->other_event, right->other_event);
}

static exit_status run(char **arguments) {
    parse_arguments(&check_command, arguments, &(option){NULL, NULL, NULL}, 1, 1);
    checking check = {.slices = slices_new()};
    source *file = source_open(arguments[0]);
    file->on_flaw = on_flaw;
    file->user = &check;
    check.reader = trace_open(input_open(file));
    trace_read(check.reader, on_event, &check);
    slices_finish(check.slices, check.reader, KEEP_FRAMES);
    SORT(check.slices->faults, in_file_order);
    for (uint32_t i = 0; i < check.slices->faults.count; i++) {
        const slice_fault *fault = &check.slices->faults.at[i];
        if (count_fault(&check, (int)fault->kind)) {
            print_line(source_locate(file, check.places.at[fault->event]), explain(&check, fault));
        }
    }
    const uint32_t events = check.reader->events;
    const uint32_t count = check.slices->list.count;
    if (!events) {
        on_flaw(file, FLAW_LOSS, (place){0, 0}, "there are no events, so viewers show nothing");
    }
    const char *verdict = !check.faults ? "ok"
                                        : format("%ju fault%s%s", check.faults, plural(check.faults),
                                                 check.shown < check.faults ? " (not all are shown)" : "");
    print_line(file->name,
               format("%s; %u event%s, %u slice%s", verdict, events, plural(events), count, plural(count)));
    return check.faults ? EXIT_FOUND : EXIT_FINE;
}

const command check_command = {
    "check", "Say whether a trace will load properly, and if not, why and where",
    "Usage: stagetimer check TRACE\n\n"
    "Looks for what makes viewers refuse or misdraw a trace: truncation, joined gzip members, bad bytes,\n"
    "and slices that overlap or never end. Prints FILE:LINE:COLUMN for each, and exits 1 if there is one.\n\n"
    "Examples:\n"
    "  stagetimer check run.trace.json.gz\n"
    "  ssh worker cat logs/run.trace.json.gz | stagetimer check -\n",
    run};
