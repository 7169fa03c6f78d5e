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
    entry->request = count == 1 ? (Handle *)Py_NewRef(first) : new_request(NULL, first ? first->pipeline : 0);
    stagetimer **pointers = entry->request ? PyMem_Calloc(count + 1, sizeof(stagetimer *)) : NULL;
    if (!pointers) {
        PyErr_NoMemory();
        return -1;
    }
    for (size_t i = 0; i < count; i++) {
        pointers[i] = ((Handle *)PyTuple_GET_ITEM(requests, (Py_ssize_t)i))->pointer;
    }
    entry->scope = stagetimer_push_use(pointers, count);
    PyMem_Free(pointers);
    if (entry->scope) {
        entry->used = block->marks ? Py_NewRef(requests) : NULL;
        entry->request->pointer = count == 1 ? first->pointer : stagetimer_retain(stagetimer_current());
    }
    return 0;
}

static int push(Entry *entry, const Block *block, Handle *joined) {
    switch (block->kind) {
    case STAGE:
        entry->scope = stagetimer_push(PyUnicode_AsUTF8(block->subject));
        return 0;
    case OP:
        entry->scope = stagetimer_push_op(PyUnicode_AsUTF8(block->subject), utf8_or_null(block->detail));
        return 0;
    case STEP:
        entry->scope = stagetimer_push_step(block->index);
        return 0;
    case FORWARD:
        return push_forward(entry, block, joined);
    default:
        return push_use(entry, block);
    }
}

static void enter_mirror(Entry *entry, const Block *block) {
    if (!mirror.flags || block->kind == USE || block->charged || PyDict_GetItem(mirror.flags, mirror.flag) != Py_True) {
        return;
    }
    entry->mirror = block->kind == STAGE || block->kind == OP
                        ? PyObject_CallOneArg(mirror.enter, block->subject)
                        : PyObject_CallFunction(mirror.enter, "s", block->kind == STEP ? "step" : "forward");
    if (!entry->mirror) {
        PyErr_WriteUnraisable(mirror.enter);
    }
}

/* Pushes the entry's scope. The entry is open afterwards if it has a strand, also after an error. */
static int open_at(Place *place, Entry *entry, const Block *block, Site site) {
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
    const int status = push(entry, block, joined);
    if (!entry->scope) {
        leave_strand(strand, before);
        drop_strand(strand);
        return status;
    }
    entry->strand = strand;
    entry->below = strand->top;
    strand->top = (Entry *)Py_NewRef(entry); /* until it ends */
    entry->stays = site.suspension == RUNS_THROUGH;
    if (entry->stays) {
        entry->before = before;
    } else {
        leave_strand(strand, before);
    }
    if (!block->is_hidden && publish_entry(entry, place) < 0) {
        return -1;
    }
    if (entry->starts) {
        watch_request((Timer *)block->subject, entry->request);
    }
    enter_mirror(entry, block);
    return 0;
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

/* Ends the top entry of a strand. What goes wrong on the way is printed, since it is no fault of the block.
 */
static void close_top(Strand *strand, PyObject *error) {
    Entry *entry = strand->top;
    strand->top = entry->below;
    entry->strand = NULL;
    if (error) {
        give_outcome(entry, outcome_of(error));
    }
    if (!can_run(strand)) { /* the library gives up a scope of a task that another thread is running */
        stagetimer_pop(entry->scope);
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

static void close_entry(Entry *entry, PyObject *error) {
    while (entry->strand) {
        close_top(entry->strand, entry->strand->top == entry ? error : PyExc_GeneratorExit);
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

static int raise_from_hooks(void) {
    PyObject *result = after_hooks(Py_NewRef(Py_None));
    Py_XDECREF(result);
    return result ? 0 : -1;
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
    Entry *entry = new_entry(block->kind);
    int status = entry ? open_at(&place, entry, block, site) : -1;
    release_place(&place);
    if (status == 0) {
        close_deferred();
        status = raise_from_hooks();
    }
    if (status == 0 && entry->scope) {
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
