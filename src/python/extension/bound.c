/* A block's __enter__ and __exit__. Each `with` binds both, and Python's own bound methods would be a fifth
 * of a stage's cost. These are smaller, and are recycled. */
#include "extension.h"

/* With a block it is a bound method. Without, it is the attribute of the class, and takes the block first. */
typedef struct {
    PyObject ob_base;
    vectorcallfunc call;
    BlockMethod method;
    Block *block;
} Bound;

static Spares spares;

static PyObject *call_bound(PyObject *object, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    const Bound *bound = (Bound *)object;
    const Py_ssize_t count = PyVectorcall_NARGS(flags);
    if (keywords && PyTuple_GET_SIZE(keywords)) {
        return PyErr_Format(PyExc_TypeError, "this method takes no keyword arguments");
    }
    if (bound->block) {
        return bound->method(bound->block, arguments, count);
    }
    if (!count || !Py_IS_TYPE(arguments[0], &BlockType)) {
        return PyErr_Format(PyExc_TypeError, "this method needs a stagetimer.Block");
    }
    return bound->method((Block *)arguments[0], arguments + 1, count - 1);
}

static PyObject *new_bound(BlockMethod method, PyObject *block) {
    Bound *bound = spares.count ? reuse(&spares) : PyObject_New(Bound, &BoundType);
    if (bound) {
        bound->call = call_bound;
        bound->method = method;
        bound->block = (Block *)Py_XNewRef(block);
    }
    return (PyObject *)bound;
}

static void free_bound(PyObject *object) {
    Block *block = ((Bound *)object)->block;
    if (!recycle(&spares, object)) {
        PyObject_Free(object);
    }
    Py_XDECREF(block);
}

static PyObject *bind(PyObject *object, PyObject *instance, PyObject *Py_UNUSED(type)) {
    const Bound *bound = (Bound *)object;
    return !bound->block && instance && Py_IS_TYPE(instance, &BlockType) ? new_bound(bound->method, instance)
                                                                         : Py_NewRef(object);
}

PyTypeObject BoundType = {.ob_base = {PyObject_HEAD_INIT(NULL) 0},
                          .tp_name = "stagetimer._core.Bound",
                          .tp_basicsize = sizeof(Bound),
                          .tp_flags = Py_TPFLAGS_HAVE_VECTORCALL,
                          .tp_dealloc = free_bound,
                          .tp_call = PyVectorcall_Call,
                          .tp_vectorcall_offset = offsetof(Bound, call),
                          .tp_descr_get = bind};

int add_block_method(const char *name, BlockMethod method) {
    PyObject *unbound = new_bound(method, NULL);
    const int status = unbound ? PyDict_SetItemString(BlockType.tp_dict, name, unbound) : -1;
    Py_XDECREF(unbound);
    PyType_Modified(&BlockType);
    return status;
}
