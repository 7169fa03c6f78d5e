/* Handlers, as an event loop has them. Each has a task, pushes and pops a little whenever some thread resumes
 * it, forgets a pop now and then, and may be destroyed in the middle of its work. */
#include "server.h"

enum { HANDLERS = 5, MAX_FRAMES = 10 };

typedef struct {
    stagetimer_scope handle;
    place inside;
    bool is_scope;
    open_scope scope;
    block block;
} frame;

typedef struct {
    stagetimer_task *task; /* NULL while this one is not in use */
    workplace workplace;   /* it keeps its queue, whichever thread it runs on */
    frame base;            /* what it was created inside; it is never popped */
    frame frames[MAX_FRAMES];
    int count;
} handler;

static handler handlers[HANDLERS];

static place place_of(const handler *running) {
    return running->count ? running->frames[running->count - 1].inside : running->base.inside;
}

static void start_handler(handler *started, stagetimer_task *task, place at) {
    EXPECT(task != NULL);
    started->task = task;
    started->workplace = here;
    started->base = (frame){.inside = at};
}

void maybe_start_handler_inside(stagetimer_scope scope, place at) {
    handler *started = &handlers[below(HANDLERS)];
    binding *to = &started->base.block.to;
    if (started->task || !scope || one_in(2)) {
        return;
    }
    start_handler(started, stagetimer_task_create_inside(scope), at);
    *to = *at.to;
    memset(to->is_cut, 0, sizeof to->is_cut);
    binding_began(to);
    started->base.inside.to = to;
    started->base.inside.scope = NULL;
    for (int i = 0; i < PIPELINES; i++) {
        started->base.inside.is_in[i] = to->count && to->owner == &pipelines[i];
    }
    for (int i = 0; i < to->count; i++) {
        hold(to->members[i]);
    }
}

static void push(handler *running) {
    const place at = place_of(running);
    const int which = (int)below(PIPELINES);
    frame *pushed = &running->frames[running->count];
    pushed->is_scope = at.depth < DEPTHS && !one_in(at.to->owner ? 4 : 2);
    if (pushed->is_scope) {
        const int name = choose_name(at);
        pushed->handle = push_scope(name);
        pushed->inside = inside_scope(at, &pushed->scope, name);
        scope_began(&pushed->scope, at.to, at.scope, name);
    } else if (one_in(2) && !at.is_in[which]) {
        if (at.to->count) {
            wait_for_queues();
        }
        pushed->handle = stagetimer_push_forward(pipelines[which].timer);
        pushed->inside = forward_began(&pushed->block, at, which);
    } else {
        choose_use(&pushed->block, which, false);
        pushed->handle = stagetimer_push_use(pushed->block.timers, pushed->block.count);
        pushed->inside = use_began(&pushed->block, at);
    }
    running->count++;
    maybe_start_handler_inside(pushed->handle, pushed->inside);
}

/* Tells the ledger that the frames from `first` on are about to end, although the program has not popped
 * them. The queues are idle by then, so all end at one moment. */
static void cut_short(handler *running, int first) {
    for (int i = running->count - 1; i >= first; i--) {
        frame *cut = &running->frames[i];
        wait_for_queues();
        if (cut->is_scope) {
            cut->scope.not_popped = true;
            end_scope(&cut->scope);
        } else {
            cut->block.outcome = cut->block.outcome ? cut->block.outcome : STAGETIMER_CANCELLED;
            block_ends(&cut->block);
        }
    }
}

static void frames_ended(handler *running, int first) {
    while (running->count > first) {
        frame *ended = &running->frames[--running->count];
        if (!ended->is_scope) {
            block_ended(&ended->block);
        }
    }
}

/* The late pop proves that the scope's time was wrong. */
static void pop_late(const frame *late) {
    const binding *to = late->scope.to;
    EXPECT_EQ(stagetimer_pop(late->handle), 0);
    for (int i = 0; i < to->count; i++) {
        to->members[i]->lost_time |= !to->members[i]->is_finished;
        EXPECT(!charges(to, to->members[i]) || is_incomplete(to->members[i]->timer));
    }
}

static void pop(handler *running, int which) {
    frame *popped = &running->frames[which];
    const frame *top = &running->frames[running->count - 1];
    bool has_forward = false;
    for (int i = which; i < running->count; i++) {
        has_forward |= !running->frames[i].is_scope && running->frames[i].block.started;
    }
    cut_short(running, which + 1);
    if (popped->is_scope) {
        const uint64_t ns = end_scope(&popped->scope);
        EXPECT_EQ(stagetimer_pop(popped->handle), ns);
    } else {
        block_ends(&popped->block);
        stagetimer_pop(popped->handle);
    }
    if (top != popped && top->is_scope && !has_forward && one_in(2)) {
        pop_late(top);
    }
    frames_ended(running, which);
}

static void destroy_handler(handler *ended) {
    const workplace own = here;
    const void *const before = running_handler;
    here = ended->workplace;
    running_handler = ended;
    cut_short(ended, 0);
    stagetimer_task_destroy(ended->task);
    frames_ended(ended, 0);
    block_ended(&ended->base.block);
    ended->task = NULL;
    running_handler = before;
    here = own;
}

static void resume(handler *running) {
    const workplace own = here;
    here = running->workplace;
    running_handler = running;
    EXPECT(stagetimer_task_switch(running->task) == NULL);
    for (uint32_t actions = below(8); actions; actions--) {
        const uint32_t action = below(10);
        if (action < 3 && running->count < MAX_FRAMES) {
            push(running);
        } else if (action < 6 && running->count) {
            /* A scope that is off has no handle, so popping it ends nothing else. */
            const int outer = (int)below((uint32_t)running->count);
            pop(running, one_in(8) && running->frames[outer].handle ? outer : running->count - 1);
        } else {
            do_something(place_of(running));
        }
    }
    EXPECT(stagetimer_task_switch(NULL) == running->task);
    running_handler = NULL;
    here = own;
}

void run_some_handler(void) {
    handler *chosen = &handlers[below(HANDLERS)];
    if (!chosen->task && one_in(3)) {
        start_handler(chosen, stagetimer_task_create(), outside_requests());
    } else if (chosen->task && one_in(8)) {
        destroy_handler(chosen);
    } else if (chosen->task) {
        resume(chosen);
    }
}

void destroy_handlers(void) {
    for (int i = 0; i < HANDLERS; i++) {
        if (handlers[i].task) {
            destroy_handler(&handlers[i]);
        }
    }
}
