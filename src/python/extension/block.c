/* Blocks, as context managers and as decorators. */
#include "extension.h"

static Spares spares;

Block *new_block(BlockKind kind, PyObject *subject) {
    Block *block = !subject ? NULL : spares.count ? reuse(&spares) : PyObject_GC_New(Block, &BlockType);
    if (!block) {
        Py_XDECREF(subject);
        return NULL;
    }
    *block = (Block){.ob_base = block->ob_base, .kind = kind, .subject = subject};
    if (kind == FORWARD) { /* only a timer can lead back to the block */
        PyObject_GC_Track(block);
    }
    return block;
}

static int visit_block(PyObject *object, visitproc visit, void *arg) {
    Py_VISIT(((Block *)object)->subject);
    return 0;
}

/* Nothing can leave a block that has been dropped, so it ends here, and cancels a request that it started. */
static void free_block(PyObject *object) {
    Block *block = (Block *)object;
    if (block->kind == FORWARD) {
        PyObject_GC_UnTrack(block);
    }
    while (block->entries) {
        PyObject *type, *value, *traceback;
        Entry *entry = block->entries;
        block->entries = entry->next;
        PyErr_Fetch(&type, &value, &traceback);
        if (end_entry(entry, PyExc_GeneratorExit) < 0) {
            PyErr_WriteUnraisable(NULL);
        }
        Py_DECREF(entry);
        PyErr_Restore(type, value, traceback);
    }
    Py_DECREF(block->subject);
    Py_XDECREF(block->detail);
    Py_XDECREF(block->labels);
    Py_XDECREF(block->charged);
    Py_XDECREF(block->origin);
    if (!recycle(&spares, object)) {
        PyObject_GC_Del(block);
    }
}

static PyObject *enter_block(Block *block, PyObject *const *Py_UNUSED(arguments), Py_ssize_t count) {
    if (count) {
        return PyErr_Format(PyExc_TypeError, "__enter__ takes no arguments");
    }
    Site site = {RUNS_THROUGH, NULL};
    Entry *entry;
    if ((!block->is_hidden && find_site(&site) < 0) || begin_entry(block, site, &entry) < 0) {
        return NULL;
    }
    /* An entry that is not timed still stands for this `with`, or leaving it could end an earlier one. */
    if (!entry && block->entries && !(entry = new_entry(block->kind))) {
        return NULL;
    }
    if (entry) {
        entry->next = block->entries;
        block->entries = entry;
    }
    if (block->kind < FORWARD) {
        Py_RETURN_NONE;
    }
    return entry && entry->request ? Py_NewRef(entry->request) : (PyObject *)new_request(NULL, 0);
}

/* Of a block that several callers are in at once, the link to this caller's entry. NULL with an exception. */
static Entry **own_link(Block *block) {
    Place place;
    if (find_place(&place, NULL) < 0) {
        return NULL;
    }
    Entry **found = NULL;
    for (const Entry *own = place.entry; own && !found; own = own->outer) {
        for (Entry **link = &block->entries; *link && !found; link = &(*link)->next) {
            found = *link == own || !(*link)->scope ? link : NULL;
        }
    }
    release_place(&place);
    return found ? found : &block->entries;
}

static PyObject *exit_block(Block *block, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 3) {
        return PyErr_Format(PyExc_TypeError, "__exit__ takes 3 arguments, not %zd", count);
    }
    Entry **link = block->entries && block->entries->next ? own_link(block) : &block->entries;
    Entry *entry = link ? *link : NULL;
    if (!entry) {
        return link ? Py_NewRef(Py_None) : NULL;
    }
    *link = entry->next;
    const int status = end_entry(entry, arguments[0] == Py_None ? NULL : arguments[0]);
    Py_DECREF(entry);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

PyObject *follow(Block *block, PyObject *result) {
    if (result && (PyGen_CheckExact(result) || PyCoro_CheckExact(result) || PyAsyncGen_CheckExact(result))) {
        Py_SETREF(result, PyObject_CallFunctionObjArgs(package.follow, block, result, NULL));
    }
    return result;
}

PyObject *call_inside(Block *block, PyObject *function, PyObject *const *arguments, size_t count,
                      PyObject *keywords) {
    Entry *entry;
    if (begin_entry(block, (Site){RUNS_THROUGH, NULL}, &entry) < 0) {
        return NULL;
    }
    PyObject *result = NULL;
    if (Py_EnterRecursiveCall(" in a timed function") == 0) {
        result = PyObject_Vectorcall(function, arguments, count, keywords);
        Py_LeaveRecursiveCall();
    }
    if (entry && !result) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        end_entry(entry, type); /* the function's own exception wins over a hook's */
        PyErr_Restore(type, value, traceback);
    } else if (entry && end_entry(entry, NULL) < 0) {
        Py_CLEAR(result);
    }
    Py_XDECREF(entry);
    return follow(block, result);
}

static PyObject *call_function(PyObject *block, PyObject *const *arguments, Py_ssize_t count,
                               PyObject *keywords) {
    if (count < 1) {
        return PyErr_Format(PyExc_TypeError, "call() needs a function");
    }
    return call_inside((Block *)block, arguments[0], arguments + 1, (size_t)count - 1, keywords);
}

static PyObject *decorate(PyObject *block, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"function", NULL};
    PyObject *function;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:a decorator", names, &function)) {
        return NULL;
    }
    return PyObject_CallFunctionObjArgs(package.decorate, block, function, NULL);
}

/* A copy that is timed in the caller's present request, wherever it is entered. */
static PyObject *anchor_block(PyObject *object, PyObject *Py_UNUSED(nothing)) {
    const Block *block = (Block *)object;
    Place place;
    if (find_place(&place, NULL) < 0) {
        return NULL;
    }
    Block *copy = new_block(block->kind, Py_NewRef(block->subject));
    if (copy) {
        copy->detail = Py_XNewRef(block->detail);
        copy->labels = Py_XNewRef(block->labels);
        copy->index = block->index;
        copy->is_resumption = block->is_resumption;
        copy->is_batch = block->is_batch;
        copy->origin = (Entry *)Py_XNewRef(place.entry);
    }
    release_place(&place);
    return (PyObject *)copy;
}

/* For a forward, the request that it would join or else a new one, and whether it is new. */
static PyObject *request_for(PyObject *object, PyObject *Py_UNUSED(nothing)) {
    const Block *block = (Block *)object;
    Timer *timer = (Timer *)block->subject;
    Place place;
    if (block->kind != FORWARD) {
        return PyErr_Format(PyExc_TypeError, "only a forward has a request");
    }
    if (find_place(&place, block->origin) < 0) {
        return NULL;
    }
    Handle *around = request_around(place.entry, timer->handle.pipeline);
    Handle *joined = around && !around->is_finished ? (Handle *)Py_NewRef(around) : NULL;
    release_place(&place);
    Handle *request = joined ? joined : start_request(timer);
    if (!request) {
        return NULL;
    }
    describe_request(request->pointer, block->detail, block->labels);
    return after_hooks(Py_BuildValue("NO", request, joined ? Py_False : Py_True));
}

static PyObject *is_forward(PyObject *block, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(((Block *)block)->kind == FORWARD);
}

static PyMethodDef block_methods[] = {
    {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL},
    {"call", AS_METHOD(call_function), METH_FASTCALL | METH_KEYWORDS,
     "call($self, function, /, *args, **kwargs)\n--\n\nCalls a function inside the block."},
    {"_anchored", anchor_block, METH_NOARGS, NULL},
    {"_request", request_for, METH_NOARGS, NULL},
    {0}};

static PyGetSetDef block_properties[] = {{"_is_forward", is_forward, NULL, NULL, NULL}, {0}};

PyTypeObject BlockType = {.ob_base = {PyObject_HEAD_INIT(NULL) 0},
                          .tp_name = "stagetimer.Block",
                          .tp_doc = "Something to time: a context manager, and a decorator.",
                          .tp_basicsize = sizeof(Block),
                          .tp_flags = Py_TPFLAGS_HAVE_GC,
                          .tp_dealloc = free_block,
                          .tp_traverse = visit_block,
                          .tp_call = decorate,
                          .tp_methods = block_methods,
                          .tp_getset = block_properties};

int start_blocks(void) {
    return add_block_method("__enter__", enter_block) < 0 ? -1 : add_block_method("__exit__", exit_block);
}
