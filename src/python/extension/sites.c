/* Finds out what may interrupt the `with` statement that is being entered. _sites.py reads the answer from
 * the statement's code, once; this file keeps it. */
#include "extension.h"
#include <frameobject.h>

enum { KNOWN_SITES = 512 };

static struct {
    PyObject *code; /* held, so that no other code gets its address */
    int offset;
    Suspension suspension;
} known[KNOWN_SITES];

static int offset_in(PyFrameObject *frame) {
#if PY_VERSION_HEX >= 0x030b0000
    return PyFrame_GetLasti(frame);
#else
    return 2 * frame->f_lasti;
#endif
}

/* A Suspension, or -1 with an exception. */
static int classify(PyFrameObject *frame) {
    PyObject *code = (PyObject *)PyFrame_GetCode(frame);
    const int offset = offset_in(frame);
    const size_t slot = ((uintptr_t)code / 16 + (size_t)offset / 2) % KNOWN_SITES;
    int suspension = (int)known[slot].suspension;
    if (known[slot].code != code || known[slot].offset != offset) {
        PyObject *answer = PyObject_CallFunction(package.classify, "Oi", code, offset);
        suspension = answer ? (int)PyLong_AsLong(answer) : -1;
        Py_XDECREF(answer);
        if (suspension >= 0) {
            known[slot].offset = offset;
            known[slot].suspension = (Suspension)suspension;
            Py_XSETREF(known[slot].code, Py_NewRef(code));
        }
    }
    Py_DECREF(code);
    return suspension;
}

/* A block that another context manager enters, such as one from @contextlib.contextmanager, lasts as long as
 * the `with` statement of that manager. */
static int describe(PyFrameObject *frame, Site *site) {
    const int suspension = frame ? classify(frame) : AWAITS;
    if (suspension < 0) {
        return -1;
    }
    *site = (Site){(Suspension)suspension, suspension == YIELDS ? frame : NULL};
    if (suspension != YIELDS && suspension != DELEGATES) {
        return 0;
    }
    PyFrameObject *caller = PyFrame_GetBack(frame);
    const int outer = caller && suspension == YIELDS ? classify(caller) : suspension;
    const int status = outer == DELEGATES ? describe(caller, site) : outer;
    Py_XDECREF(caller);
    return status < 0 ? -1 : 0;
}

int find_site(Site *site) {
    return describe(PyEval_GetFrame(), site);
}
