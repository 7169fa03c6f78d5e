/* Handles, and the calls that change a request. */
#include "extension.h"

void announce_finish(Handle *request) {
    PyObject *on_finish = request->on_finish;
    request->on_finish = NULL;
    PyObject *result = on_finish ? PyObject_CallOneArg(on_finish, (PyObject *)request) : NULL;
    if (on_finish && !result) {
        PyErr_WriteUnraisable(on_finish);
    }
    Py_XDECREF(result);
    Py_XDECREF(on_finish);
}

/* The handle is being freed, so a second one is what on_finish gets to read. */
static void announce_drop(const Handle *dropped) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    stagetimer_finish(dropped->pointer,
                      dropped->outcome == STAGETIMER_FAILED ? STAGETIMER_FAILED : STAGETIMER_CANCELLED);
    Handle *copy = new_request(stagetimer_retain(dropped->pointer), dropped->pipeline);
    if (copy) {
        copy->on_finish = Py_NewRef(dropped->on_finish);
        announce_finish(copy);
        Py_DECREF(copy);
    }
    PyErr_Restore(type, value, traceback);
}

static void free_handle(PyObject *object) {
    const Handle *handle = (Handle *)object;
    if (handle->on_finish && handle->is_unfinished && Py_IsInitialized()) {
        announce_drop(handle);
    }
    Py_XDECREF(handle->on_finish);
    stagetimer_destroy(handle->pointer);
    Py_XDECREF(handle->keeper);
    report_hooks();
    Py_TYPE(object)->tp_free(object);
}

PyTypeObject HandleType = {.ob_base = {PyObject_HEAD_INIT(NULL) 0},
                           .tp_name = "stagetimer._core.Handle",
                           .tp_basicsize = sizeof(Handle),
                           .tp_flags = Py_TPFLAGS_BASETYPE,
                           .tp_dealloc = free_handle};

Handle *new_request(stagetimer *pointer, uint64_t pipeline) {
    PyTypeObject *type = (PyTypeObject *)package.request_type;
    Handle *request = (Handle *)type->tp_alloc(type, 0);
    if (!request) {
        stagetimer_destroy(pointer);
        return NULL;
    }
    request->pointer = pointer;
    request->pipeline = pipeline;
    return request;
}

void set_outcome(Handle *request, stagetimer_outcome outcome) {
    request->outcome = outcome;
    stagetimer_set_outcome(request->pointer, outcome);
}

/* None removes a label, and a number is written as str() writes it. */
static PyObject *clean_label_value(PyObject *value) {
    if (value == Py_None) {
        return PyUnicode_FromString("");
    }
    PyObject *text = PyLong_Check(value) || PyFloat_Check(value) ? PyObject_Str(value) : Py_NewRef(value);
    PyObject *clean = text ? clean_text(text, "a label's value") : NULL;
    Py_XDECREF(text);
    return clean;
}

PyObject *clean_labels(PyObject *labels) {
    if (!PyObject_HasAttrString(labels, "keys")) {
        return PyErr_Format(PyExc_TypeError, "labels must be a dict, not %s", Py_TYPE(labels)->tp_name);
    }
    PyObject *copy = PyDict_New();
    PyObject *clean = copy && PyDict_Update(copy, labels) == 0 ? PyTuple_New(2 * PyDict_Size(copy)) : NULL;
    PyObject *key, *value;
    for (Py_ssize_t position = 0, i = 0; clean && PyDict_Next(copy, &position, &key, &value); i += 2) {
        key = clean_text(key, "a label's key");
        value = key ? clean_label_value(value) : NULL;
        PyTuple_SET_ITEM(clean, i, key);
        PyTuple_SET_ITEM(clean, i + 1, value);
        if (!value) {
            Py_CLEAR(clean);
        }
    }
    Py_XDECREF(copy);
    return clean;
}

void describe_request(stagetimer *request, PyObject *id, PyObject *labels) {
    if (id) {
        stagetimer_set_id(request, PyUnicode_AsUTF8(id));
    }
    for (Py_ssize_t i = 0; labels && i < PyTuple_GET_SIZE(labels); i += 2) {
        stagetimer_set_label(request, PyUnicode_AsUTF8(PyTuple_GET_ITEM(labels, i)),
                             PyUnicode_AsUTF8(PyTuple_GET_ITEM(labels, i + 1)));
    }
}

static PyObject *done(void) {
    return after_hooks(Py_NewRef(Py_None));
}

static PyObject *set_id(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *request;
    Text id;
    if (!PyArg_ParseTuple(arguments, "O!O&", &HandleType, &request, to_text, &id)) {
        return NULL;
    }
    stagetimer_set_id(request->pointer, id.utf8);
    Py_DECREF(id.owner);
    return done();
}

static PyObject *set_labels(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *request;
    PyObject *labels;
    if (!PyArg_ParseTuple(arguments, "O!O", &HandleType, &request, &labels) ||
        !(labels = clean_labels(labels))) {
        return NULL;
    }
    describe_request(request->pointer, NULL, labels);
    Py_DECREF(labels);
    return done();
}

static PyObject *give_outcome(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Handle *request;
    int outcome;
    if (!PyArg_ParseTuple(arguments, "O!i", &HandleType, &request, &outcome)) {
        return NULL;
    }
    set_outcome(request, (stagetimer_outcome)outcome);
    return done();
}

static PyObject *finish(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Handle *request;
    Place place;
    if (!PyArg_ParseTuple(arguments, "O!", &HandleType, &request)) {
        return NULL;
    }
    if (find_place(&place, NULL) < 0) {
        return NULL;
    }
    const bool finishes = request->is_unfinished;
    request->is_unfinished = false;
    request->is_finished |= finishes;
    /* The header waits for the device work of the stages that the caller's task has open. A block that holds
     * an await has a task that the thread is not running. */
    Strand *strand = place.is_own && place.entry && !in_hook() ? place.entry->strand : NULL;
    strand = strand && can_run(strand) ? strand : NULL;
    Strand *before = strand ? enter_strand(strand) : NULL;
    stagetimer_finish(request->pointer, request->outcome);
    if (strand) {
        leave_strand(strand, before);
    }
    release_place(&place);
    if (finishes) {
        announce_finish(request);
    }
    return done();
}

static PyObject *set_enabled(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *handle;
    int enabled;
    if (!PyArg_ParseTuple(arguments, "O!p", &HandleType, &handle, &enabled)) {
        return NULL;
    }
    stagetimer_set_enabled(handle->pointer, enabled);
    return done();
}

static PyObject *reset(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *handle;
    if (!PyArg_ParseTuple(arguments, "O!", &HandleType, &handle)) {
        return NULL;
    }
    WITHOUT_LOCK(stagetimer_reset(handle->pointer));
    return done();
}

/* ---- Other handles ---- */

static PyObject *latest(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *timer;
    if (!PyArg_ParseTuple(arguments, "O!", &TimerType, &timer)) {
        return NULL;
    }
    stagetimer *request = stagetimer_latest(timer->pointer);
    return request ? after_hooks((PyObject *)new_request(request, timer->pipeline)) : done();
}

static PyObject *totals(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Handle *timer;
    if (!PyArg_ParseTuple(arguments, "O!", &TimerType, &timer)) {
        return NULL;
    }
    Handle *handle = new_request(NULL, timer->pipeline);
    if (handle) {
        handle->pointer = stagetimer_totals(timer->pointer);
        handle->keeper = Py_NewRef(timer);
    }
    return (PyObject *)handle;
}

static PyObject *unattributed(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return (PyObject *)new_request(stagetimer_unattributed(), 0);
}

/* ---- Spans, and stages that were measured elsewhere ---- */

static const char span_name[] = "stagetimer span";

static void end_span(PyObject *capsule) {
    stagetimer_span *kept = PyCapsule_GetPointer(capsule, span_name);
    stagetimer_span span = *kept; /* a hook may let another thread in, which must find it ended */
    *kept = (stagetimer_span){0};
    stagetimer_end(&span);
}

static void free_span(PyObject *capsule) {
    end_span(capsule);
    PyMem_Free(PyCapsule_GetPointer(capsule, span_name));
    report_hooks();
}

static PyObject *begin(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *request;
    Text name;
    if (!PyArg_ParseTuple(arguments, "O!O&", &HandleType, &request, to_text, &name)) {
        return NULL;
    }
    stagetimer_span *span = PyMem_Calloc(1, sizeof *span);
    PyObject *capsule = span ? PyCapsule_New(span, span_name, free_span) : PyErr_NoMemory();
    if (span && capsule) {
        *span = stagetimer_begin(request->pointer, name.utf8);
    } else {
        PyMem_Free(span);
    }
    Py_DECREF(name.owner);
    return after_hooks(capsule);
}

static PyObject *end(PyObject *Py_UNUSED(module), PyObject *capsule) {
    if (!PyCapsule_GetPointer(capsule, span_name)) {
        return NULL;
    }
    end_span(capsule);
    return done();
}

static PyObject *add(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *request;
    unsigned long long ns;
    Text name;
    if (!PyArg_ParseTuple(arguments, "O!KO&", &HandleType, &request, &ns, to_text, &name)) {
        return NULL;
    }
    stagetimer_add(request->pointer, name.utf8, ns);
    Py_DECREF(name.owner);
    return done();
}

/* The row's name is borrowed from the tuple. */
static bool take_row(PyObject *tuple, stagetimer_stage *row) {
    unsigned long long calls, total_ns, self_ns, min_ns, max_ns, device_ns;
    long long first_start_ns, last_end_ns;
    if (!PyTuple_Check(tuple)) {
        PyErr_SetString(PyExc_TypeError, "a row must be a tuple");
        return false;
    }
    if (!PyArg_ParseTuple(tuple, "sIKKKKKKLLII", &row->name, &row->depth, &calls, &total_ns, &self_ns,
                          &min_ns, &max_ns, &device_ns, &first_start_ns, &last_end_ns, &row->batch_size,
                          &row->flags)) {
        return false;
    }
    row->calls = calls;
    row->total_ns = total_ns;
    row->self_ns = self_ns;
    row->min_ns = min_ns;
    row->max_ns = max_ns;
    row->device_ns = device_ns;
    row->first_start_ns = first_start_ns;
    row->last_end_ns = last_end_ns;
    return true;
}

/* add_stages(request, rows, under) -> status. The rows are a tuple of what _core.tree gives. */
static PyObject *add_stages(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *request;
    PyObject *tuples;
    Text under;
    if (!PyArg_ParseTuple(arguments, "O!O!O&", &HandleType, &request, &PyTuple_Type, &tuples, to_text,
                          &under)) {
        return NULL;
    }
    const size_t count = (size_t)PyTuple_GET_SIZE(tuples);
    stagetimer_stage *rows = PyMem_Calloc(count + 1, sizeof *rows);
    bool is_taken = rows || PyErr_NoMemory();
    for (size_t i = 0; is_taken && i < count; i++) {
        is_taken = take_row(PyTuple_GET_ITEM(tuples, (Py_ssize_t)i), &rows[i]);
    }
    const stagetimer_status status = is_taken && request->pointer
                                         ? stagetimer_add_stages(request->pointer, under.utf8, rows, count)
                                         : STAGETIMER_OK;
    PyMem_Free(rows);
    Py_DECREF(under.owner);
    return is_taken ? after_hooks(PyLong_FromLong(status)) : NULL;
}

PyMethodDef handle_functions[] = {{"set_id", set_id, METH_VARARGS, NULL},
                                  {"set_labels", set_labels, METH_VARARGS, NULL},
                                  {"set_outcome", give_outcome, METH_VARARGS, NULL},
                                  {"finish", finish, METH_VARARGS, NULL},
                                  {"set_enabled", set_enabled, METH_VARARGS, NULL},
                                  {"reset", reset, METH_VARARGS, NULL},
                                  {"latest", latest, METH_VARARGS, NULL},
                                  {"totals", totals, METH_VARARGS, NULL},
                                  {"unattributed", unattributed, METH_NOARGS, NULL},
                                  {"begin", begin, METH_VARARGS, NULL},
                                  {"end", end, METH_O, NULL},
                                  {"add", add, METH_VARARGS, NULL},
                                  {"add_stages", add_stages, METH_VARARGS, NULL},
                                  {0}};
