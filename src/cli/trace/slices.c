#include "slices.h"

#define PYTORCH_STEP "ProfilerStep#"

slices *slices_new(void) {
    slices *all = allocate(1, sizeof *all);
    all->scratch = new_sink();
    all->shapeless_args = new_sink();
    return all;
}

static const producer_rule *category_rule(slices *all, json category) {
    const uint32_t number = map_values(&all->categories, &category, 1);
    if (number == all->category_rules.count) {
        const char *text = map_key(&all->categories, number);
        const producer_rule *rule = rule_for(BY_CATEGORY, text);
        if (rule && rule->flags & RULE_OURS && strcmp(text, rule->pattern) != 0) {
            rule = NULL; /* TensorFlow's "Op" is not our "op" */
        }
        all->device = rule && rule->device ? rule->device : all->device;
        APPEND(all->category_rules, rule);
    }
    return all->category_rules.at[number];
}

/* ["4", "8"] is the same shape as [4, 8]. */
static void unquote_numbers(sink *text) {
    char *out = text->data;
    for (const char *at = text_of(text); *at;) {
        const size_t digits = *at == '"' ? strspn(at + 1, "0123456789") : 0;
        const size_t quoted = digits && at[digits + 1] == '"';
        const size_t length = quoted ? digits : 1;
        memmove(out, at + quoted, length);
        out += length;
        at += length + 2 * quoted;
    }
    text->used = (size_t)(out - text->data);
}

/* Python names some objects by their address, as in "<method of PyCapsule object at 0x7f11aa0543f0>". It
 * differs in each process, so it is taken out. */
static void drop_addresses(sink *text) {
    static const char before[] = " at 0x";
    enum { LEAST_DIGITS = 6 };
    for (char *at = memchr(text_of(text), 'x', text->used) ? text->data : NULL;
         at && (at = strstr(at, before));) {
        const size_t digits = strspn(at + strlen(before), "0123456789abcdefABCDEF");
        const size_t length = digits < LEAST_DIGITS ? 0 : strlen(before) + digits;
        memmove(at, at + length, strlen(at + length) + 1);
        text->used -= length;
        at += !length;
    }
}

static void put_name(slices *all, json value) {
    all->scratch.used = 0;
    if (json_starts(value, '[') || json_starts(value, '{')) {
        json_put_value(&all->scratch, value, ", ");
        unquote_numbers(&all->scratch);
    } else {
        json_put_text(&all->scratch, value);
    }
}

/* The name that put_name has left. */
static const stagetimer_name_ *take_name(slices *all, name_group group, const stagetimer_name_ *op) {
    if (!all->scratch.used && !op) {
        stagetimer_put_(&all->scratch, "(unnamed)");
    }
    return name_for(&all->names, group, (stagetimer_word_){all->scratch.data, all->scratch.used}, op);
}

static const stagetimer_name_ *intern(slices *all, json value, name_group group, const stagetimer_name_ *op) {
    put_name(all, value);
    return take_name(all, group, op);
}

void slices_add_fault(slices *all, fault_kind kind, const slice *faulty, const slice *other) {
    const slice_fault fault = {kind,         faulty->event, other->event,
                               faulty->name, other->name,   faulty->end - other->end};
    APPEND(all->faults, fault);
}

/* An id may be used again, so an end takes the latest start. One that comes first gets its start later. */
static void add_flow(slices *all, const trace_event *event) {
    all->scratch.used = 0;
    json_put_text(&all->scratch, event->cat);
    if (!rule_for(BY_FLOW_CATEGORY, text_of(&all->scratch))) {
        return;
    }
    int64_t depth = 0;
    json_fixed(json_member(event->args, "depth"), 0, &depth);
    const flow_end here = {event->start_ns, tracks_number(&all->tracks, event),
                           depth > 0 && depth < NONE ? (uint32_t)depth : 0};
    const uint32_t id = map_values(&all->flow_ids, (json[]){event->cat, event->id}, 2);
    if (id == all->flow_starts.count) {
        APPEND(all->flow_starts, ((flow_end){.track = NONE}));
    }
    if (event->phase == 's') {
        all->flow_starts.at[id] = here;
    } else {
        APPEND(all->flows, ((flow){all->flow_starts.at[id], here, id}));
    }
}

static slice_note *note_of(slices *all, slice *made) {
    if (made->note == NONE) {
        made->note = all->notes.count;
        APPEND(all->notes, ((slice_note){.is_step = false}));
    }
    return &all->notes.at[made->note];
}

static void note_step(slices *all, slice *made, json index) {
    slice_note *note = note_of(all, made);
    note->is_step = json_fixed(index, 0, &note->step);
}

static void note_our_args(slices *all, slice *made, json args) {
    for (json_cursor member = json_members(args); json_next(&member);) {
        const bool is_stack = json_is(member.key, "stack") && json_starts(member.value, '[');
        const bool is_counts = json_is(member.key, "counts") && json_starts(member.value, '{');
        if (json_is(member.key, "step")) {
            note_step(all, made, member.value);
        } else if (json_is(member.key, "request")) {
            note_of(all, made)->names_request = true;
            json_fixed(member.value, 0, &note_of(all, made)->request);
        } else if (json_is(member.key, "batch")) {
            json_fixed(member.value, 0, &note_of(all, made)->batch_size);
        } else if (json_is(member.key, "request_id")) {
            note_of(all, made)->request_id = json_text(member.value);
        }
        for (json_cursor item = json_enter(is_stack || is_counts ? member.value.at : NULL);
             json_next(&item);) {
            slice_note *note = note_of(all, made);
            double amount = 0;
            if (is_stack) {
                APPEND(note->stack, intern(all, item.value, NAME_STAGE, NULL));
            } else if (json_number(item.value, &amount)) {
                APPEND(note->counts, ((counted){intern(all, item.key, NAME_OP, NULL), amount}));
            }
        }
    }
}

/* The correlation of the latest launcher with this name. */
static uint32_t *launcher_named(slices *all, json name) {
    const uint32_t number = map_values(&all->launcher_names, &name, 1);
    if (number == all->latest_launchers.count) {
        APPEND(all->latest_launchers, NONE);
    }
    return &all->latest_launchers.at[number];
}

/* Correlation numbers repeat between the ranks of a merged trace. */
static uint32_t correlation_of(slices *all, const trace_event *event) {
    const json correlation = json_member(event->args, "correlation");
    if (!correlation.length) {
        const json launcher = json_member(event->args, "parent_name");
        return launcher.length ? *launcher_named(all, launcher) : NONE;
    }
    all->scratch.used = 0;
    stagetimer_put_(&all->scratch, process_of_event(&all->tracks, event)->rank);
    json_put_text(&all->scratch, correlation);
    return map_text(&all->correlations, word_of(text_of(&all->scratch)));
}

static void make_launcher(slices *all, slice *made, json name) {
    all->scratch.used = 0;
    stagetimer_putf_(&all->scratch, "event %u", made->event);
    made->correlation = map_text(&all->correlations, word_of(text_of(&all->scratch)));
    *launcher_named(all, name) = made->correlation;
}

static void name_slice(slices *all, slice *made, json name) {
    const size_t head = strlen("\"" PYTORCH_STEP);
    if (name.length > head + 1 && starts_with(name.at, "\"" PYTORCH_STEP) && !made->is_ours) {
        made->name = name_for(&all->names, NAME_OP, word_of("ProfilerStep*"), NULL);
        note_step(all, made, (json){name.at + head, name.length - head - 1});
        return;
    }
    const bool is_stage = made->is_ours && made->kind != SLICE_OP;
    put_name(all, name);
    if (!made->is_ours) {
        drop_addresses(&all->scratch);
    }
    made->name = take_name(all,
                           made->kind == SLICE_KERNEL ? NAME_KERNEL
                           : is_stage                 ? NAME_STAGE
                                                      : NAME_OP,
                           NULL);
}

static void add_shapes(slices *all, slice *made, json args, const producer_rule *rule) {
    if (!json_repeats(&all->shapeless_args, args)) {
        const json shapes = json_member(args, rule && rule->shapes_key ? rule->shapes_key : "Input Dims");
        if (shapes.length) {
            made->name = intern(all, shapes, NAME_SHAPES, made->name);
            all->shapeless_args.used = 0;
            all->has_shapes = true;
        }
    }
}

static slice describe(slices *all, const trace_event *event) {
    const producer_rule *rule = category_rule(all, event->cat);
    rule = rule && rule->kind == SLICE_SPAN && !has_phase(event, "be") ? NULL : rule;
    slice made = {.start = event->start_ns,
                  .end = event->start_ns + (event->phase == 'X' ? event->duration_ns : 0),
                  .track = tracks_number(&all->tracks, event),
                  .event = event->number,
                  .correlation = NONE,
                  .note = NONE,
                  .kind = (uint8_t)(rule ? rule->kind : SLICE_OP),
                  .phase = event->phase,
                  .has_category = rule != NULL,
                  .is_ours = rule && rule->flags & RULE_OURS};
    name_slice(all, &made, event->name);
    if (made.kind == SLICE_LAUNCH || made.kind == SLICE_KERNEL) {
        made.correlation = correlation_of(all, event);
    } else {
        add_shapes(all, &made, event->args, rule);
    }
    if (is_on_device(made.kind) && !all->tracks.tracks.at[made.track].device) {
        all->tracks.tracks.at[made.track].device = json_text(json_member(event->args, "device"));
    }
    if (made.kind == SLICE_SPAN) {
        trace_event on_thread = *event;
        on_thread.phase = 'X';
        const uint32_t thread = tracks_number(&all->tracks, &on_thread);
        note_of(all, &made)->thread = thread;
    }
    if (made.is_ours) {
        note_our_args(all, &made, event->args);
    } else if (rule && rule->flags & RULE_NAMED_BY_KERNELS) {
        make_launcher(all, &made, event->name);
    } else if (!event->cat.length && json_member(event->args, "step_num").length) {
        note_step(all, &made, json_member(event->args, "step_num")); /* JAX's StepTraceAnnotation */
    }
    return made;
}

void slices_add(void *user, const trace_event *event) {
    slices *all = user;
    if (has_phase(event, "X" BEGIN_PHASES END_PHASES)) {
        const slice made = describe(all, event);
        if (!event->ts.length || (event->phase == 'X' && !event->dur.length)) {
            slices_add_fault(all, FAULT_NO_TIME, &made, &made);
        } else if (made.end < made.start) {
            slices_add_fault(all, FAULT_NEGATIVE, &made, &made);
        } else if (event->phase == 'X') {
            APPEND(all->list, made);
        } else if (has_phase(event, BEGIN_PHASES)) {
            pairs_add(&all->pairs, event, all->list.count);
            APPEND(all->list, made);
        } else {
            pairs_add(&all->pairs, event, NONE);
        }
    } else if (has_phase(event, "sf")) {
        add_flow(all, event);
    } else if (event->phase == 'M') {
        tracks_describe(&all->tracks, event);
    }
}
