/* Which entry the calling code is inside.
 *
 * Entering a block sets a ContextVar, so each copy of the context knows where it was made. Leaving a stage
 * sets nothing: an entry that has ended stands for the nearest one around it that has not.
 *
 * A generator has no context of its own. So a block that spans a yield is found through the generator's
 * frame, and is hidden from the consumer while that frame is not running. */
#include "extension.h"
#include <frameobject.h>

enum { LAST_REQUESTS = 8 };

struct Local {
    PyObject ob_base;
    PyObject *context;           /* a weak reference */
    Handle *last[LAST_REQUESTS]; /* its last forward of each timer, latest first */
};

static PyObject *latest_entry; /* the ContextVar */
static PyObject *generators;   /* a dict from the address of a generator's frame to that of its strand */
static Entry *outside;         /* an entry that was never open, for a context to return to if it had none */

int start_contexts(void) {
    latest_entry = PyContextVar_New("stagetimer", NULL);
    generators = PyDict_New();
    outside = new_entry(STAGE);
    return latest_entry && generators && outside ? 0 : -1;
}

/* ---- Locals ---- */

static void free_local(PyObject *object) {
    Local *local = (Local *)object;
    Py_XDECREF(local->context);
    for (size_t i = 0; i < LAST_REQUESTS; i++) {
        Py_XDECREF(local->last[i]);
    }
    PyObject_Free(local);
}

PyTypeObject LocalType = {.ob_base = {PyObject_HEAD_INIT(NULL) 0},
                          .tp_name = "stagetimer._core.Local",
                          .tp_basicsize = sizeof(Local),
                          .tp_dealloc = free_local};

/* For the calling context, which must have had a variable set. */
static Local *new_local(void) {
    Local *local = (Local *)PyType_GenericAlloc(&LocalType, 0);
    if (local && !(local->context = PyWeakref_NewRef(PyThreadState_Get()->context, NULL))) {
        Py_CLEAR(local);
    }
    return local;
}

static bool is_local(const Local *local) {
    return local && ((PyWeakReference *)local->context)->wr_object == PyThreadState_Get()->context;
}

void remember_request(Local *local, Handle *request) {
    size_t slot = 0;
    while (slot < LAST_REQUESTS - 1 && local->last[slot] &&
           local->last[slot]->pipeline != request->pipeline) {
        slot++;
    }
    Handle *forgotten = local->last[slot];
    memmove(local->last + 1, local->last, slot * sizeof(Handle *));
    local->last[0] = (Handle *)Py_NewRef(request);
    Py_XDECREF(forgotten);
}

/* ---- Entries ---- */

static Spares spares;

/* A loop, because recursion would overflow the stack for the entries of a deep recursion. */
static void free_entry(PyObject *object) {
    for (Entry *entry = (Entry *)object; entry;) {
        Entry *outer = entry->outer;
        Py_XDECREF(entry->previous);
        Py_XDECREF(entry->local);
        Py_XDECREF(entry->request);
        if (!recycle(&spares, &entry->ob_base)) {
            PyObject_Free(entry);
        }
        entry = outer && Py_REFCNT(outer) == 1 ? outer : NULL;
        if (!entry) {
            Py_XDECREF(outer);
        }
    }
}

PyTypeObject EntryType = {.ob_base = {PyObject_HEAD_INIT(NULL) 0},
                          .tp_name = "stagetimer._core.Entry",
                          .tp_basicsize = sizeof(Entry),
                          .tp_dealloc = free_entry};

Entry *new_entry(BlockKind kind) {
    Entry *entry = spares.count ? reuse(&spares) : PyObject_New(Entry, &EntryType);
    if (entry) {
        *entry = (Entry){.ob_base = entry->ob_base, .kind = kind};
    }
    return entry;
}

/* Whether code of the context `local` can be inside an entry. A task that was started under
 * `with timer.use(request)` stays in that request after the block, until the request is finished. */
static bool lasts(const Entry *entry, const Local *local) {
    return entry->strand ||
           (entry->kind == USE && entry->local != local && entry->request && entry->request->is_unfinished);
}

static Entry *first_lasting(Entry *entry, const Local *local) {
    while (entry && !lasts(entry, local)) {
        entry = entry->outer;
    }
    return entry;
}

static Entry *returns_to(const Entry *entry, const Local *local) {
    return entry->previous && entry->local == local ? entry->previous : entry->outer;
}

Handle *request_around(Entry *entry, uint64_t pipeline) {
    for (; entry; entry = first_lasting(entry->outer, entry->local)) {
        if (entry->request && (!pipeline || entry->request->pipeline == pipeline)) {
            return entry->request;
        }
    }
    return NULL;
}

/* ---- Generators ---- */

int track_generator(Strand *strand, const void *frame) {
    PyObject *key = PyLong_FromVoidPtr((void *)frame);
    PyObject *value = PyLong_FromVoidPtr(strand);
    const int status = key && value ? PyDict_SetItem(generators, key, value) : -1;
    strand->frame = status == 0 ? frame : NULL;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return status;
}

static Strand *strand_of(const void *frame) {
    PyObject *key = PyLong_FromVoidPtr((void *)frame);
    PyObject *value = key ? PyDict_GetItem(generators, key) : NULL;
    Py_XDECREF(key);
    return value ? PyLong_AsVoidPtr(value) : NULL;
}

void forget_generator(Strand *strand) {
    PyObject *key = strand_of(strand->frame) == strand ? PyLong_FromVoidPtr((void *)strand->frame) : NULL;
    if (key) {
        PyDict_DelItem(generators, key);
        Py_DECREF(key);
    }
    strand->frame = NULL;
}

/* The frame of the innermost generator that is running the caller and has a block open, or NULL. */
static const void *running_generator(void) {
    /* Each running generator or coroutine adds an item to this list. */
    if (!PyDict_GET_SIZE(generators) || !PyThreadState_Get()->exc_info->previous_item) {
        return NULL;
    }
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
    while (frame) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        const bool is_found = code->co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR) && strand_of(frame);
        Py_DECREF(code);
        if (is_found) {
            Py_DECREF(frame); /* it is running, so it lives on */
            break;
        }
        Py_SETREF(frame, PyFrame_GetBack(frame));
    }
    return frame;
}

/* ---- Places ---- */

static bool is_inside(const Entry *entry, const Strand *strand, const Local *local) {
    while (entry && entry->strand != strand) {
        entry = returns_to(entry, local);
    }
    return entry != NULL;
}

/* Moves a place into another entry than its context has. */
static void move_place(Place *place, Entry *entry, bool is_own) {
    if (entry != place->entry && !place->previous) {
        place->previous = place->entry ? place->entry : outside;
    }
    place->entry = entry;
    place->is_own = is_own;
}

int find_place(Place *place, Entry *origin) {
    const void *frame = running_generator();
    PyObject *latest;
    if (PyContextVar_Get(latest_entry, NULL, &latest) < 0) {
        return -1;
    }
    /* The variable can be reached through contextvars.copy_context(), and so be set to anything. */
    Entry *entry = latest && Py_IS_TYPE(latest, &EntryType) ? (Entry *)latest : NULL;
    Local *local = entry && is_local(entry->local) ? entry->local : NULL;
    while (entry && (!lasts(entry, local) || (entry->strand && entry->strand->frame &&
                                              entry->local == local && entry->strand->frame != frame))) {
        entry = returns_to(entry, local);
    }
    *place = (Place){.entry = entry, .local = local, .is_own = entry && entry->local == local};

    const Strand *generator = frame ? strand_of(frame) : NULL;
    if (generator && generator->top && (!is_inside(entry, generator, local) || entry->strand == generator)) {
        move_place(place, generator->top, true);
    }
    origin = first_lasting(origin, NULL);
    if (origin && request_around(origin, 0) && request_around(origin, 0) != request_around(place->entry, 0)) {
        move_place(place, origin, false);
    }
    Py_XINCREF(place->entry);
    Py_XINCREF(place->previous);
    Py_XINCREF(place->local);
    Py_XDECREF(latest);
    return 0;
}

void release_place(Place *place) {
    Py_XDECREF(place->entry);
    Py_XDECREF(place->previous);
    Py_XDECREF(place->local);
}

int publish_entry(Entry *entry, const Place *place) {
    entry->outer = (Entry *)Py_XNewRef(place->entry);
    entry->previous = (Entry *)Py_XNewRef(place->previous);
    entry->local = (Local *)Py_XNewRef(place->local);
    /* Before Python 3.12 a collection can start in the middle of a set, which a second set then corrupts. */
    const bool collects = PY_VERSION_HEX < 0x030c0000 && PyGC_Disable();
    PyObject *token = PyContextVar_Set(latest_entry, (PyObject *)entry);
    if (collects) {
        PyGC_Enable();
    }
    if (!token) {
        return -1;
    }
    Py_DECREF(token);
    if (!entry->local && !(entry->local = new_local())) {
        return -1;
    }
    return 0;
}

typedef struct {
    const PyObject *wanted;
    int levels; /* how many more objects may lie on the way to it */
} Search;

/* A visitor for tp_traverse, which returns 1 if it reaches what is wanted through objects that have one
 * owner. */
static int reaches_unshared(PyObject *object, void *argument) {
    const Search *search = argument;
    if (object == search->wanted || !search->levels || Py_REFCNT(object) > 1 || !PyObject_IS_GC(object)) {
        return object == search->wanted;
    }
    return Py_TYPE(object)->tp_traverse(object, reaches_unshared,
                                        &(Search){search->wanted, search->levels - 1});
}

/* A context holds a map, and the map a node with its values. Copies of the context share one or the other. If
 * each of them and the entry has only one owner, nobody else can see the entry change. */
Entry *reusable_entry(const Place *place) {
    PyObject *latest = NULL;
    PyObject *context = PyThreadState_Get()->context;
    PyContextVar_Get(latest_entry, NULL, &latest);
    Entry *entry = latest && Py_IS_TYPE(latest, &EntryType) ? (Entry *)latest : NULL;
    if (entry && Py_REFCNT(entry) == 2 && !entry->strand && entry->kind < FORWARD && !entry->stays &&
        entry->outer == place->entry && entry->previous == place->previous && entry->local == place->local &&
        Py_TYPE(context)->tp_traverse(context, reaches_unshared, &(Search){latest, 2})) {
        return entry;
    }
    Py_XDECREF(latest);
    return NULL;
}

int retire_entry(Entry *entry, bool is_abandoned) {
    /* Tasks that each start the next would otherwise keep all their entries alive. */
    if (entry->outer && !entry->outer->strand) {
        Py_SETREF(entry->outer, (Entry *)Py_XNewRef(first_lasting(entry->outer, entry->local)));
    }
    if (entry->kind != USE) {
        return 0;
    }
    if (is_abandoned || !is_local(entry->local)) { /* perhaps by a collection, which must set nothing */
        Py_CLEAR(entry->request);
        return 0;
    }
    /* Copies that are made from now on must not take the request for theirs. */
    Place place;
    Entry *after = new_entry(STAGE);
    if (!after || find_place(&place, NULL) < 0) {
        Py_XDECREF(after);
        return -1;
    }
    const int status = publish_entry(after, &place);
    release_place(&place);
    Py_DECREF(after);
    return status;
}

/* ---- For the package ---- */

/* current(timer=None, or_last=False) */
static PyObject *current(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Handle *timer = NULL;
    int or_last = false;
    Place place;
    if (!PyArg_ParseTuple(arguments, "|O!p", &TimerType, &timer, &or_last) || find_place(&place, NULL) < 0) {
        return NULL;
    }
    Handle *request = request_around(place.entry, timer ? timer->pipeline : 0);
    for (size_t i = 0; timer && or_last && place.local && !request && i < LAST_REQUESTS; i++) {
        Handle *last = place.local->last[i];
        request = last && last->pipeline == timer->pipeline ? last : NULL;
    }
    PyObject *result = Py_NewRef(request ? (PyObject *)request : Py_None);
    release_place(&place);
    return result;
}

PyMethodDef context_functions[] = {{"current", current, METH_VARARGS, NULL}, {0}};
