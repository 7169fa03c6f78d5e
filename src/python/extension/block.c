/* Blocks, as context managers and as decorators. */
#include "extension.h"

Block *new_block(BlockKind kind, PyObject *subject) {
    Block *block = subject ? PyObject_GC_New(Block, &BlockType) : NULL;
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
    PyObject_GC_UnTrack(block);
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
    PyObject_GC_Del(block);
}

static PyObject *enter_block(PyObject *object, PyObject *Py_UNUSED(nothing)) {
    Block *block = (Block *)object;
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

static PyObject *exit_block(PyObject *object, PyObject *const *arguments, Py_ssize_t count) {
    Block *block = (Block *)object;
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

/* A generator or a coroutine has yet to do its work, so the package goes on timing it. */
static PyObject *follow(Block *block, PyObject *result) {
    if (result && (PyGen_CheckExact(result) || PyCoro_CheckExact(result) || PyAsyncGen_CheckExact(result))) {
        Py_SETREF(result, PyObject_CallFunctionObjArgs(package.follow, block, result, NULL));
    }
    return result;
}

static PyObject *call_inside(Block *block, PyObject *function, PyObject *const *arguments, size_t count,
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
        copy->marks = block->marks;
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
    {"__enter__", enter_block, METH_NOARGS, NULL},
    {"__exit__", AS_METHOD(exit_block), METH_FASTCALL, NULL},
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

/* ---- A decorated function ---- */

typedef struct {
    PyObject ob_base;
    vectorcallfunc call;
    Block *block;
    PyObject *function;
    PyObject *attributes, *weak_references;
} Timed;

static PyObject *call_timed(PyObject *object, PyObject *const *arguments, size_t count, PyObject *keywords) {
    const Timed *timed = (Timed *)object;
    return call_inside(timed->block, timed->function, arguments, count, keywords);
}

/* Calling a generator function runs none of its code, so that call is not timed. */
static PyObject *call_lazy(PyObject *object, PyObject *const *arguments, size_t count, PyObject *keywords) {
    const Timed *timed = (Timed *)object;
    return follow(timed->block, PyObject_Vectorcall(timed->function, arguments, count, keywords));
}

/* Timed(block, function, is_lazy) */
static PyObject *new_timed(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *block, *function;
    int is_lazy;
    if (!PyArg_ParseTuple(arguments, "O!Op", &BlockType, &block, &function, &is_lazy)) {
        return NULL;
    }
    Timed *timed = (Timed *)type->tp_alloc(type, 0);
    if (timed) {
        timed->call = is_lazy ? call_lazy : call_timed;
        timed->block = (Block *)Py_NewRef(block);
        timed->function = Py_NewRef(function);
    }
    return (PyObject *)timed;
}

static int visit_timed(PyObject *object, visitproc visit, void *arg) {
    const Timed *timed = (Timed *)object;
    Py_VISIT(timed->block);
    Py_VISIT(timed->function);
    Py_VISIT(timed->attributes);
    return 0;
}

static void free_timed(PyObject *object) {
    Timed *timed = (Timed *)object;
    PyObject_GC_UnTrack(timed);
    Py_TRASHCAN_BEGIN(timed, free_timed);
    PyObject_ClearWeakRefs(object);
    Py_DECREF(timed->block);
    Py_DECREF(timed->function);
    Py_XDECREF(timed->attributes);
    PyObject_GC_Del(timed);
    Py_TRASHCAN_END;
}

static PyObject *bind_timed(PyObject *timed, PyObject *instance, PyObject *Py_UNUSED(type)) {
    return instance && instance != Py_None ? PyMethod_New(timed, instance) : Py_NewRef(timed);
}

/* What it lacks is the function's, such as __code__ and __globals__, which `inspect` and FastAPI look at. */
static PyObject *attribute_of_timed(PyObject *timed, PyObject *name) {
    PyObject *value = PyObject_GenericGetAttr(timed, name);
    if (value || !PyErr_ExceptionMatches(PyExc_AttributeError)) {
        return value;
    }
    PyErr_Clear();
    return PyObject_GetAttr(((Timed *)timed)->function, name);
}

/* Pickled and copied by name, as a function is. */
static PyObject *reduce_timed(PyObject *timed, PyObject *Py_UNUSED(nothing)) {
    return PyObject_GetAttrString(timed, "__qualname__");
}

static PyObject *show_timed(PyObject *timed) {
    return PyUnicode_FromFormat("<timed %R>", ((Timed *)timed)->function);
}

static PyMethodDef timed_methods[] = {{"__reduce__", reduce_timed, METH_NOARGS, NULL}, {0}};

static PyGetSetDef timed_properties[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL}, {0}};

PyTypeObject TimedType = {.ob_base = {PyObject_HEAD_INIT(NULL) 0},
                          .tp_name = "stagetimer._core.Timed",
                          .tp_basicsize = sizeof(Timed),
                          .tp_flags =
                              Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
                          .tp_new = new_timed,
                          .tp_dealloc = free_timed,
                          .tp_traverse = visit_timed,
                          .tp_call = PyVectorcall_Call,
                          .tp_vectorcall_offset = offsetof(Timed, call),
                          .tp_dictoffset = offsetof(Timed, attributes),
                          .tp_weaklistoffset = offsetof(Timed, weak_references),
                          .tp_descr_get = bind_timed,
                          .tp_getattro = attribute_of_timed,
                          .tp_repr = show_timed,
                          .tp_methods = timed_methods,
                          .tp_getset = timed_properties};
