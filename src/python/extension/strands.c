/* Strands, and which of them each thread is switched to.
 *
 * A thread stays on a strand for the whole of a block that nothing can interrupt, so that a C extension's
 * scopes nest inside that block. For any other block it is on the strand only while it pushes and pops,
 * because Python does not say when a coroutine is suspended. */
#include "extension.h"

typedef struct {
    Strand *running;       /* NULL outside any; borrowed from whoever entered it */
    Strand *own;           /* the strand on the thread's own task, while it is entered */
    stagetimer_task *base; /* that task, which a program that embeds Python may have switched to */
} Thread;

static __thread Thread this_thread;

Strand *new_strand(const Entry *parent, bool stays) {
    Strand *strand = PyMem_Malloc(sizeof *strand);
    if (!strand) {
        return (Strand *)PyErr_NoMemory();
    }
    *strand = (Strand){.references = 1};
    if (!parent && stays && !this_thread.running && !this_thread.own) {
        return strand;
    }
    strand->task =
        parent && parent->strand ? stagetimer_task_create_inside(parent->scope) : stagetimer_task_create();
    if (!strand->task) {
        PyMem_Free(strand);
        return (Strand *)PyErr_NoMemory();
    }
    if (parent && !parent->strand) { /* a use that has ended, of a request that goes on */
        Strand *before = enter_strand(strand);
        strand->base = stagetimer_push_use(&parent->request->pointer, 1);
        leave_strand(strand, before);
    }
    return strand;
}

void release_strand(Strand *strand) {
    if (strand->references == 1 && strand->base) {
        Strand *before = enter_strand(strand);
        stagetimer_pop(strand->base);
        strand->base = 0;
        leave_strand(strand, before);
    }
    if (--strand->references == 0) {
        if (strand->task) {
            stagetimer_task_destroy(strand->task);
        }
        PyMem_Free(strand);
    }
}

bool can_run(const Strand *strand) {
    return !strand->holder || strand->holder == &this_thread;
}

static void switch_to(Thread *thread, Strand *strand) {
    stagetimer_task *from = thread->running ? thread->running->task : NULL;
    stagetimer_task *to = strand ? strand->task : NULL;
    if (from != to) {
        stagetimer_task *before = stagetimer_task_switch(to ? to : thread->base);
        thread->base = from ? thread->base : before;
    }
    thread->running = strand;
}

Strand *enter_strand(Strand *strand) {
    Thread *thread = &this_thread;
    Strand *before = thread->running;
    strand->references++;
    strand->holds++;
    strand->holder = thread;
    if (!strand->task) {
        thread->own = strand;
    }
    if (before) {
        before->references++;
    }
    switch_to(thread, strand);
    return before;
}

void leave_strand(Strand *strand, Strand *before) {
    Thread *thread = &this_thread;
    if (--strand->holds == 0) {
        strand->holder = NULL;
        thread->own = thread->own == strand ? NULL : thread->own;
    }
    /* Greenlets leave their blocks in any order, so the one before may have been left already. */
    switch_to(thread, before && before->holder == thread ? before : NULL);
    release_strand(strand);
    if (before) {
        release_strand(before);
    }
}
