/* The base of stagetimer.Timer: its life, its settings, and the methods that must be quick. */
#include "extension.h"

/* ---- Life ---- */

static PyObject *new_timer(PyTypeObject *type, PyObject *Py_UNUSED(arguments),
                           PyObject *Py_UNUSED(keywords)) {
    static uint64_t pipelines;
    Timer *timer = (Timer *)type->tp_alloc(type, 0);
    if (timer) {
        timer->handle.pipeline = ++pipelines;
        if (!(timer->kept = PyList_New(0))) {
            Py_CLEAR(timer);
        }
    }
    return (PyObject *)timer;
}

static int visit_timer(PyObject *object, visitproc visit, void *arg) {
    Py_VISIT(((Timer *)object)->kept);
    Py_VISIT(((Timer *)object)->watcher);
    return 0;
}

/* Runs while the hooks' objects are still whole. At the interpreter's end a daemon thread may be stuck in a
 * hook for good, and the library would wait for it, so the pipeline is then left to the process's exit. */
static void finalize_timer(PyObject *object) {
    stagetimer *pipeline = ((Handle *)object)->pointer;
    ((Handle *)object)->pointer = NULL;
    if (pipeline && Py_IsInitialized()) {
        WITHOUT_LOCK(stagetimer_destroy(pipeline));
        report_hooks();
    }
}

static void free_timer(PyObject *object) {
    Timer *timer = (Timer *)object;
    PyObject_GC_UnTrack(timer);
    finalize_timer(object);
    Py_XDECREF(timer->kept);
    Py_XDECREF(timer->watcher);
    Py_TYPE(timer)->tp_free(timer);
}

/* create(timer, name, targets, log_stages, hooks): `hooks` has the method on_waiting, and may have `clock`.
 */
static PyObject *create(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Timer *timer;
    Text name = {0}, targets = {0};
    int log_stages;
    PyObject *hooks;
    bool is_made = PyArg_ParseTuple(arguments, "O!O&O&pO", &TimerType, &timer, to_text, &name, to_text,
                                    &targets, &log_stages, &hooks) &&
                   PyList_Append(timer->kept, hooks) == 0;
    if (is_made && timer->handle.pointer) {
        PyErr_SetString(PyExc_TypeError, "a Timer is initialized only once");
    } else if (is_made) {
        timer->handle.pointer = stagetimer_create(
            &(stagetimer_desc){.name = name.utf8,
                               .targets = targets.utf8,
                               .log_stages = log_stages,
                               .user = hooks,
                               .on_waiting = waiting_hook,
                               .log = log_hook,
                               .now_ns = PyObject_HasAttrString(hooks, "clock") ? clock_hook : NULL});
    }
    Py_XDECREF(name.owner);
    Py_XDECREF(targets.owner);
    if (PyErr_Occurred()) {
        return NULL;
    }
    return timer->handle.pointer ? after_hooks(Py_NewRef(Py_None)) : PyErr_NoMemory();
}

/* ---- Settings ---- */

static PyObject *settled(stagetimer_status status) {
    return after_hooks(status == STAGETIMER_OUT_OF_MEMORY ? PyErr_NoMemory() : Py_NewRef(Py_None));
}

int keep(Timer *timer, PyObject *object) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(timer->kept); i++) {
        if (PyList_GET_ITEM(timer->kept, i) == object) {
            return 0;
        }
    }
    return PyList_Append(timer->kept, object);
}

/* set_device(timer, device, name). Open requests keep the earlier device, so the timer keeps them all. */
static PyObject *set_device(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Timer *timer;
    PyObject *device;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "O!Oz", &TimerType, &timer, &device, &name) || keep(timer, device) < 0) {
        return NULL;
    }
    const stagetimer_device hooks = device == Py_None ? (stagetimer_device){0} : device_hooks(device, name);
    stagetimer_status status;
    WITHOUT_LOCK(status = stagetimer_set_device(timer->handle.pointer, hooks));
    return settled(status);
}

static PyObject *set_timing(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *timer;
    int timing;
    if (!PyArg_ParseTuple(arguments, "O!i", &TimerType, &timer, &timing)) {
        return NULL;
    }
    stagetimer_status status;
    WITHOUT_LOCK(status = stagetimer_set_timing(timer->pointer, (stagetimer_timing)timing));
    return settled(status);
}

static PyObject *set_measures(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *timer;
    unsigned measures;
    if (!PyArg_ParseTuple(arguments, "O!I", &TimerType, &timer, &measures)) {
        return NULL;
    }
    return settled(stagetimer_set_measures(timer->pointer, measures));
}

/* ---- Requests ---- */

static PyObject *before_request; /* (timer); NULL until the package needs it */

static PyObject *set_before_request(PyObject *Py_UNUSED(module), PyObject *function) {
    Py_XSETREF(before_request, function == Py_None ? NULL : Py_NewRef(function));
    Py_RETURN_NONE;
}

int prepare_request(Timer *timer) {
    PyObject *function = Py_XNewRef(before_request);
    PyObject *result = function ? PyObject_CallOneArg(function, (PyObject *)timer) : Py_NewRef(Py_None);
    Py_XDECREF(function);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* watch(timer, watcher) */
static PyObject *watch(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Timer *timer;
    PyObject *watcher;
    if (!PyArg_ParseTuple(arguments, "O!O", &TimerType, &timer, &watcher)) {
        return NULL;
    }
    Py_XSETREF(timer->watcher, Py_NewRef(watcher));
    Py_RETURN_NONE;
}

void watch_request(const Timer *timer, Handle *request) {
    PyObject *watcher = Py_XNewRef(timer->watcher);
    if (watcher && !(request->on_finish = PyObject_CallNoArgs(watcher))) {
        PyErr_WriteUnraisable(watcher);
    }
    Py_XDECREF(watcher);
}

Handle *start_request(Timer *timer) {
    Handle *request = prepare_request(timer) < 0 ? NULL : new_request(NULL, timer->handle.pipeline);
    if (request) {
        request->pointer = stagetimer_request(timer->handle.pointer, NULL);
        request->is_unfinished = true;
        watch_request(timer, request);
    }
    return request;
}

/* Fills `values` from a quick call's arguments. Those that were not given are NULL. */
static int take_arguments(const char *method, const char *const *names, Py_ssize_t required,
                          PyObject **values, PyObject *const *arguments, Py_ssize_t count,
                          PyObject *keywords) {
    Py_ssize_t most = 0;
    for (; names[most]; most++) {
        values[most] = most < count ? arguments[most] : NULL;
    }
    if (count > most) {
        PyErr_Format(PyExc_TypeError, "%s() takes at most %zd arguments, not %zd", method, most, count);
        return -1;
    }
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, i);
        Py_ssize_t slot = count;
        while (slot < most && PyUnicode_CompareWithASCIIString(keyword, names[slot]) != 0) {
            slot++;
        }
        if (slot == most) {
            PyErr_Format(PyExc_TypeError, "%s() got an unexpected or repeated argument %R", method, keyword);
            return -1;
        }
        values[slot] = arguments[count + i];
    }
    for (Py_ssize_t i = 0; i < required; i++) {
        if (!values[i]) {
            PyErr_Format(PyExc_TypeError, "%s() needs the argument '%s'", method, names[i]);
            return -1;
        }
    }
    return 0;
}

#define QUICK_METHOD(name)                                                                                   \
    static PyObject *name(PyObject *timer __attribute__((unused)), PyObject *const *arguments,               \
                          Py_ssize_t count, PyObject *keywords)
/* Declares `values`, with one item for each of the names. */
#define TAKE_ARGUMENTS(required, ...)                                                                        \
    static const char *const names[] = {__VA_ARGS__, NULL};                                                  \
    PyObject *values[sizeof names / sizeof *names];                                                          \
    if (take_arguments(__func__ + sizeof "timer_" - 1, names, required, values, arguments, count,            \
                       keywords) < 0) {                                                                      \
        return NULL;                                                                                         \
    }

static bool is_given(const PyObject *value) {
    return value && value != Py_None;
}

QUICK_METHOD(timer_stage) {
    if (count == 1 && !keywords) {
        return (PyObject *)new_block(STAGE, clean_text(arguments[0], "a name"));
    }
    TAKE_ARGUMENTS(1, "name")
    return (PyObject *)new_block(STAGE, clean_text(values[0], "a name"));
}

QUICK_METHOD(timer_op) {
    TAKE_ARGUMENTS(1, "name", "shapes")
    Block *block = new_block(OP, clean_text(values[0], "a name"));
    if (block && is_given(values[1]) && !(block->detail = clean_text(values[1], "shapes"))) {
        Py_CLEAR(block);
    }
    return (PyObject *)block;
}

QUICK_METHOD(timer_step) {
    TAKE_ARGUMENTS(1, "index")
    int overflow;
    const long long index = PyLong_AsLongLongAndOverflow(values[0], &overflow);
    if (overflow) {
        return PyErr_Format(PyExc_ValueError, "a step's index must fit in 64 bits");
    }
    Block *block = PyErr_Occurred() ? NULL : new_block(STEP, Py_NewRef(Py_None));
    if (block) {
        block->index = index;
    }
    return (PyObject *)block;
}

QUICK_METHOD(timer_forward) {
    TAKE_ARGUMENTS(0, "id", "labels")
    Block *block = new_block(FORWARD, Py_NewRef(timer));
    if (block && ((is_given(values[0]) && !(block->detail = clean_text(values[0], "an id"))) ||
                  (is_given(values[1]) && !(block->labels = clean_labels(values[1]))))) {
        Py_CLEAR(block);
    }
    return (PyObject *)block;
}

static PyObject *record_number(void (*record)(const char *, double), PyObject *name, PyObject *number) {
    const double value = number ? PyFloat_AsDouble(number) : 1;
    if (PyErr_Occurred()) {
        return PyErr_ExceptionMatches(PyExc_OverflowError)
                   ? PyErr_Format(PyExc_ValueError, "a value must fit in a float")
                   : NULL;
    }
    return record_value(record, name, value);
}

QUICK_METHOD(timer_count) {
    TAKE_ARGUMENTS(1, "name", "amount")
    return record_number(stagetimer_count, values[0], values[1]);
}

QUICK_METHOD(timer_gauge) {
    TAKE_ARGUMENTS(2, "name", "level")
    return record_number(stagetimer_gauge, values[0], values[1]);
}

static void record_mark(const char *name, double Py_UNUSED(value)) {
    stagetimer_mark(name);
}

QUICK_METHOD(timer_mark) {
    TAKE_ARGUMENTS(1, "name")
    return record_value(record_mark, values[0], 0);
}

/* request(timer, id, labels) */
static PyObject *request(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *timer, *given[2];
    if (!PyArg_ParseTuple(arguments, "O!OO", &TimerType, &timer, &given[0], &given[1])) {
        return NULL;
    }
    Block *checked = (Block *)timer_forward(timer, given, 2, NULL);
    Handle *started = checked ? start_request((Timer *)timer) : NULL;
    if (started) {
        describe_request(started->pointer, checked->detail, checked->labels);
    }
    Py_XDECREF(checked);
    return after_hooks((PyObject *)started);
}

/* use(*requests, is_resumption=False, is_batch=False) */
static PyObject *use(PyObject *Py_UNUSED(module), PyObject *requests, PyObject *keywords) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(requests); i++) {
        PyObject *item = PyTuple_GET_ITEM(requests, i);
        if (!PyObject_TypeCheck(item, (PyTypeObject *)package.request_type)) {
            return PyErr_Format(PyExc_TypeError, "use() takes requests, not %s", Py_TYPE(item)->tp_name);
        }
        if (((Handle *)item)->pipeline != ((Handle *)PyTuple_GET_ITEM(requests, 0))->pipeline) {
            return PyErr_Format(PyExc_ValueError, "the requests of a batch must be of one timer");
        }
    }
    Block *block = new_block(USE, Py_NewRef(requests));
    if (block) {
        block->is_resumption = keywords && PyDict_GetItemString(keywords, "is_resumption") == Py_True;
        block->is_batch = keywords && PyDict_GetItemString(keywords, "is_batch") == Py_True;
    }
    return (PyObject *)block;
}

/* op(name, request=the caller's): an op that a callback of the garbage collector may enter. */
static PyObject *hidden_op(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *name, *request = NULL;
    if (!PyArg_ParseTuple(arguments, "O|O!", &name, package.request_type, &request)) {
        return NULL;
    }
    Block *block = new_block(OP, clean_text(name, "a name"));
    if (block) {
        block->is_hidden = true;
        block->charged = (Handle *)Py_XNewRef(request);
    }
    return (PyObject *)block;
}

#define QUICK(name, parameters)                                                                              \
    {                                                                                                        \
#name, AS_METHOD(timer_##name), METH_FASTCALL | METH_KEYWORDS,                                       \
            #name "($self, " parameters ")\n--\n\nSee docs/reference-python.md."                             \
    }

static PyMethodDef timer_methods[] = {QUICK(stage, "name"),
                                      QUICK(op, "name, shapes=None"),
                                      QUICK(step, "index"),
                                      QUICK(forward, "id=None, labels=None"),
                                      QUICK(count, "name, amount=1"),
                                      QUICK(gauge, "name, level"),
                                      QUICK(mark, "name"),
                                      {0}};

PyTypeObject TimerType = {.ob_base = {PyObject_HEAD_INIT(NULL) 0},
                          .tp_name = "stagetimer._core.Timer",
                          .tp_basicsize = sizeof(Timer),
                          .tp_flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
                          .tp_base = &HandleType,
                          .tp_new = new_timer,
                          .tp_traverse = visit_timer,
                          .tp_finalize = finalize_timer,
                          .tp_dealloc = free_timer,
                          .tp_free = PyObject_GC_Del,
                          .tp_methods = timer_methods};

PyMethodDef timer_functions[] = {{"create", create, METH_VARARGS, NULL},
                                 {"set_device", set_device, METH_VARARGS, NULL},
                                 {"set_timing", set_timing, METH_VARARGS, NULL},
                                 {"set_measures", set_measures, METH_VARARGS, NULL},
                                 {"before_request", set_before_request, METH_O, NULL},
                                 {"request", request, METH_VARARGS, NULL},
                                 {"use", AS_METHOD(use), METH_VARARGS | METH_KEYWORDS, NULL},
                                 {"op", hidden_op, METH_VARARGS, NULL},
                                 {"watch", watch, METH_VARARGS, NULL},
                                 {0}};
