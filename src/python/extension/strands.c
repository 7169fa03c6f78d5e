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

/* Takes over the task, which is NULL if there was no memory for it. */
static Strand *strand_on(stagetimer_task *task, bool is_threads_own) {
    Strand *strand = task || is_threads_own ? PyMem_Malloc(sizeof *strand) : NULL;
    if (!strand) {
        stagetimer_task_destroy(task);
        return (Strand *)PyErr_NoMemory();
    }
    *strand = (Strand){.references = 1, .task = task};
    return strand;
}

Strand *new_strand(bool stays) {
    const bool is_threads_own = stays && !this_thread.running && !this_thread.own;
    return strand_on(is_threads_own ? NULL : stagetimer_task_create(), is_threads_own);
}

Strand *new_strand_for(const Handle *request) {
    Strand *strand = new_strand(false);
    if (strand) {
        Strand *before = enter_strand(strand);
        strand->base = stagetimer_push_use(&request->pointer, 1);
        leave_strand(strand, before);
    }
    return strand;
}

/* A parent that has ended is a use, of a request that goes on. */
Strand *new_strand_inside(const Entry *parent) {
    return parent->strand ? strand_on(stagetimer_task_create_inside(parent->scope), false)
                          : new_strand_for(parent->request);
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

static void switch_to(Thread *thread, Strand *strand) {
    stagetimer_task *from = thread->running ? thread->running->task : NULL;
    stagetimer_task *to = strand ? strand->task : NULL;
    if (from != to) {
        stagetimer_task *before = stagetimer_task_switch(to ? to : thread->base);
        thread->base = from ? thread->base : before;
    }
    if (thread->running) {
        thread->running->is_running = false;
    }
    if (strand) {
        strand->is_running = true;
    }
    thread->running = strand;
}

Strand *enter_strand(Strand *strand) {
    Thread *thread = &this_thread;
    Strand *before = thread->running;
    strand->references++;
    strand->holds++;
    strand->holder = PyThreadState_Get();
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
    switch_to(thread, before && before->holder == PyThreadState_Get() ? before : NULL);
    release_strand(strand);
    if (before) {
        release_strand(before);
    }
}
