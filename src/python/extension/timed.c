/* A decorated function. It is written in C because a wrapper in Python would cost more than its stage. */
#include "extension.h"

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
