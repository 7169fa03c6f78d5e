/* Entering and leaving blocks: the header's push and pop, on the right strand. */
#include "extension.h"

/* Another profiler that wants to hear of each scope while `flags[flag]` is True. */
static struct {
    PyObject *flags, *flag;
    PyObject *enter, *leave; /* leave(enter(name)) */
} mirror;

/* A collection that runs inside a hook can close a generator, and so leave its blocks. The library ends no
 * scope inside a hook, so those entries wait here. */
static __thread Entry *deferred;
static size_t deferred_count; /* over all threads */

static bool continues(const Place *place, Site site) {
    const Strand *strand = place->is_own ? place->entry->strand : NULL;
    return strand && strand->top == place->entry && can_run(strand) &&
           (site.suspension != YIELDS || strand->frame == site.frame);
}

/* A new reference to the strand that a scope at `place` goes on. Without `inherits`, the scope has a request
 * of its own, so a new strand need not be inside the place. */
static Strand *strand_at(const Place *place, Site site, bool inherits) {
    if (continues(place, site)) {
        place->entry->strand->references++;
        return place->entry->strand;
    }
    Strand *strand = inherits && place->entry ? new_strand_inside(place->entry)
                                              : new_strand(site.suspension == RUNS_THROUGH);
    if (strand && site.frame && track_generator(strand, site.frame) < 0) {
        release_strand(strand);
        return NULL;
    }
    return strand;
}

static void drop_strand(Strand *strand) {
    if (strand->frame && !strand->top) {
        forget_generator(strand);
    }
    release_strand(strand);
}

/* ---- Pushing ---- */

static const char *utf8_or_null(PyObject *text) {
    return text ? PyUnicode_AsUTF8(text) : NULL;
}

static int push_forward(Entry *entry, const Block *block, Handle *joined) {
    const Handle *timer = (Handle *)block->subject;
    entry->request = joined ? (Handle *)Py_NewRef(joined) : new_request(NULL, timer->pipeline);
    if (!entry->request) {
        return -1;
    }
    const stagetimer *outer = stagetimer_current(); /* a program that embeds Python may have a forward open */
    entry->scope = stagetimer_push_forward(joined ? joined->pointer : timer->pointer);
    if (!joined && entry->scope) {
        entry->request->pointer = stagetimer_retain(stagetimer_current());
        entry->starts = entry->request->pointer != outer;
    }
    describe_request(entry->request->pointer, block->detail, block->labels);
    return 0;
}

static int push_use(Entry *entry, const Block *block) {
    PyObject *requests = block->subject;
    const size_t count = (size_t)PyTuple_GET_SIZE(requests);
    Handle *first = count ? (Handle *)PyTuple_GET_ITEM(requests, 0) : NULL;
    const bool is_alone = count == 1 && !block->is_batch;
    entry->request = is_alone ? (Handle *)Py_NewRef(first) : new_request(NULL, first ? first->pipeline : 0);
    stagetimer **pointers = entry->request ? PyMem_Calloc(count + 1, sizeof(stagetimer *)) : NULL;
    if (!pointers) {
        PyErr_NoMemory();
        return -1;
    }
    for (size_t i = 0; i < count; i++) {
        pointers[i] = ((Handle *)PyTuple_GET_ITEM(requests, (Py_ssize_t)i))->pointer;
    }
    entry->scope = stagetimer_push_use(pointers, is_alone ? 1 : count + 1); /* a NULL makes one a batch too */
    PyMem_Free(pointers);
    if (entry->scope) {
        entry->used = block->is_resumption ? NULL : Py_NewRef(requests);
        entry->request->pointer = is_alone ? first->pointer : stagetimer_retain(stagetimer_current());
    }
    return 0;
}

static stagetimer_scope push_scope(const Block *block) {
    return block->kind == STAGE ? stagetimer_push(PyUnicode_AsUTF8(block->subject))
           : block->kind == STEP
               ? stagetimer_push_step(block->index)
               : stagetimer_push_op(PyUnicode_AsUTF8(block->subject), utf8_or_null(block->detail));
}

static void enter_mirror(Entry *entry, const Block *block) {
    if (!mirror.flags || block->kind == USE || block->charged ||
        PyDict_GetItem(mirror.flags, mirror.flag) != Py_True) {
        return;
    }
    entry->mirror = block->kind == STAGE || block->kind == OP
                        ? PyObject_CallOneArg(mirror.enter, block->subject)
                        : PyObject_CallFunction(mirror.enter, "s", block->kind == STEP ? "step" : "forward");
    if (!entry->mirror) {
        PyErr_WriteUnraisable(mirror.enter);
    }
}

/* Makes an entry whose scope has been pushed the top of its strand, and the latest of its context. */
static int link_entry(Entry *entry, Strand *strand, const Block *block, const Place *place) {
    entry->strand = strand;
    entry->below = strand->top;
    strand->top = (Entry *)Py_NewRef(entry); /* until it ends */
    const bool is_published = entry->local != NULL;
    if (!is_published && !block->is_hidden && publish_entry(entry, place) < 0) {
        return -1;
    }
    if (block->kind == FORWARD || block->is_resumption) {
        remember_request(entry->local, entry->request);
    }
    if (entry->starts) {
        watch_request((Timer *)block->subject, entry->request);
    }
    enter_mirror(entry, block);
    return 0;
}

/* For a stage, step or op on the strand that the thread is running already. One that is off gets no entry. */
static int open_in_line(const Place *place, const Block *block, Entry **entry) {
    Strand *strand = place->entry->strand;
    const stagetimer_scope scope = push_scope(block);
    if (!scope) {
        return 0;
    }
    *entry = block->is_hidden ? NULL : reusable_entry(place);
    if (!place->entry->strand ||
        (!*entry && !(*entry = new_entry(STAGE)))) { /* a hook may have ended the place */
        Py_CLEAR(*entry);
        stagetimer_pop(scope);
        return PyErr_Occurred() ? -1 : 0;
    }
    (*entry)->kind = block->kind;
    (*entry)->scope = scope;
    strand->references++;
    return link_entry(*entry, strand, block, place);
}

/* For any block. The entry is open afterwards if it has a strand, also after an error. */
static int open_at(Place *place, const Block *block, Site site, Entry *entry) {
    Handle *joined =
        block->kind == FORWARD ? request_around(place->entry, ((Handle *)block->subject)->pipeline) : NULL;
    if (joined && joined->is_finished) { /* on its strand, the library would join it too */
        joined = NULL;
        place->is_own = false;
    }
    Strand *strand = block->charged ? new_strand_for(block->charged)
                                    : strand_at(place, site, block->kind < FORWARD || joined);
    if (!strand) {
        return -1;
    }
    Strand *before = enter_strand(strand);
    int status = 0;
    if (block->kind < FORWARD) {
        entry->scope = push_scope(block);
    } else {
        status = block->kind == FORWARD ? push_forward(entry, block, joined) : push_use(entry, block);
    }
    entry->stays = entry->scope && site.suspension == RUNS_THROUGH;
    if (entry->stays) {
        entry->before = before;
    } else {
        leave_strand(strand, before);
    }
    if (!entry->scope) {
        drop_strand(strand);
        return status;
    }
    return link_entry(entry, strand, block, place);
}

/* ---- Popping ---- */

static stagetimer_outcome outcome_of(PyObject *error) {
    return PyErr_GivenExceptionMatches(error, PyExc_Exception) ? STAGETIMER_FAILED : STAGETIMER_CANCELLED;
}

/* A forward that joined another leaves the verdict to that one, which may yet catch the exception. */
static void give_outcome(const Entry *entry, stagetimer_outcome outcome) {
    if (entry->starts) {
        set_outcome(entry->request, outcome);
    }
    for (Py_ssize_t i = 0; entry->used && i < PyTuple_GET_SIZE(entry->used); i++) {
        Handle *request = (Handle *)PyTuple_GET_ITEM(entry->used, i);
        if (request->is_unfinished) {
            set_outcome(request, outcome);
        }
    }
}

/* What goes wrong on the way is printed, since it is no fault of the block. */
static void close_one(Entry *entry, PyObject *error) {
    Strand *strand = entry->strand;
    Entry **link = &strand->top;
    while (*link != entry) {
        link = &(*link)->below;
    }
    *link = entry->below;
    entry->strand = NULL;
    if (error) {
        give_outcome(entry, outcome_of(error));
    }
    if (!can_run(strand) || (!entry->stays && strand->is_running)) {
        stagetimer_pop(entry->scope); /* the library gives it up if another thread is running its task */
    } else {
        Strand *before = entry->stays ? entry->before : enter_strand(strand);
        stagetimer_pop(entry->scope);
        leave_strand(strand, before);
    }
    drop_strand(strand);
    if (entry->mirror) {
        Py_XDECREF(PyObject_CallOneArg(mirror.leave, entry->mirror));
    }
    if (PyErr_Occurred() || retire_entry(entry, error == PyExc_GeneratorExit) < 0) {
        PyErr_WriteUnraisable(NULL);
    }
    if (entry->starts) {
        announce_finish(entry->request);
    }
    Py_CLEAR(entry->mirror);
    Py_CLEAR(entry->used);
    Py_DECREF(entry);
}

/* Also ends the entries inside it, unless those are another thread's, which is still in them. */
static void close_entry(Entry *entry, PyObject *error) {
    while (entry->strand) {
        Entry *next = can_run(entry->strand) ? entry->strand->top : entry;
        close_one(next, next == entry ? error : PyExc_GeneratorExit);
    }
}

static void close_deferred(void) {
    while (deferred_count && deferred) {
        Entry *entry = deferred;
        deferred = entry->deferred;
        deferred_count--;
        close_entry(entry, PyExc_GeneratorExit);
        Py_DECREF(entry);
    }
}

int end_entry(Entry *entry, PyObject *error) {
    if (in_hook()) {
        entry->deferred = deferred;
        deferred = (Entry *)Py_NewRef(entry);
        deferred_count++;
        return 0;
    }
    close_entry(entry, error);
    close_deferred();
    return raise_from_hooks();
}

int begin_entry(Block *block, Site site, Entry **result) {
    Place place;
    *result = NULL;
    if (in_hook()) {
        return 0;
    }
    if ((block->kind == FORWARD && prepare_request((Timer *)block->subject) < 0) ||
        find_place(&place, block->origin) < 0) {
        return -1;
    }
    Entry *entry = NULL;
    int status;
    if (block->kind < FORWARD && !block->charged && continues(&place, site) &&
        is_running_here(place.entry->strand)) {
        status = open_in_line(&place, block, &entry);
    } else {
        entry = new_entry(block->kind);
        status = entry ? open_at(&place, block, site, entry) : -1;
    }
    release_place(&place);
    if (status == 0) {
        close_deferred();
        status = raise_from_hooks();
    }
    if (status == 0 && entry && entry->scope) {
        *result = entry;
        return 0;
    }
    if (entry && entry->strand) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        end_entry(entry, type);
        PyErr_Restore(type, value, traceback);
    }
    Py_XDECREF(entry);
    return status;
}

PyObject *record_value(void (*record)(const char *, double), PyObject *name, double value) {
    Place place;
    PyObject *text = clean_text(name, "a name");
    if (!text || in_hook() || find_place(&place, NULL) < 0) {
        Py_XDECREF(text);
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    }
    Strand *strand = strand_at(&place, (Site){RUNS_THROUGH, NULL}, true);
    if (strand) {
        Strand *before = enter_strand(strand);
        record(PyUnicode_AsUTF8(text), value);
        leave_strand(strand, before);
        release_strand(strand);
    }
    release_place(&place);
    Py_DECREF(text);
    return strand ? after_hooks(Py_NewRef(Py_None)) : NULL;
}

/* mirror_scopes(flags, flag, enter, leave) */
static PyObject *mirror_scopes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *flags, *flag, *enter, *leave;
    if (!PyArg_ParseTuple(arguments, "O!UOO", &PyDict_Type, &flags, &flag, &enter, &leave)) {
        return NULL;
    }
    Py_INCREF(arguments); /* for good: another thread may be calling the earlier functions */
    mirror.flags = flags;
    mirror.flag = flag;
    mirror.enter = enter;
    mirror.leave = leave;
    Py_RETURN_NONE;
}

PyMethodDef entry_functions[] = {{"mirror_scopes", mirror_scopes, METH_VARARGS, NULL}, {0}};
