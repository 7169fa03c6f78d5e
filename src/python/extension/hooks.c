/* The header's hooks, as calls of Python objects.
 *
 * An exception cannot cross C. The first that a hook raises waits with its thread, and after_hooks raises it
 * once the library has returned. */
#include "extension.h"

typedef struct {
    PyObject *type, *value, *traceback;
} Raised;

typedef struct {
    PyGILState_STATE lock;
    Raised outer; /* the exception that was on its way when the hook began */
} Hook;

__thread unsigned hook_depth;
static __thread Raised waiting;
size_t hooks_running, exceptions_waiting;
static long suspensions, device_calls;

/* False once the interpreter is ending, when no Python code may run. */
static bool enter_hook(Hook *hook) {
    if (!Py_IsInitialized()) {
        return false;
    }
    hook->lock = PyGILState_Ensure();
    PyErr_Fetch(&hook->outer.type, &hook->outer.value, &hook->outer.traceback);
    hook_depth++;
    hooks_running++;
    return true;
}

/* Returns 1 if the hook raised an exception, and otherwise 0. */
static int leave_hook(const Hook *hook) {
    const bool has_raised = PyErr_Occurred() != NULL;
    if (has_raised && !waiting.type) {
        PyErr_Fetch(&waiting.type, &waiting.value, &waiting.traceback);
        exceptions_waiting++;
    }
    PyErr_Restore(hook->outer.type, hook->outer.value, hook->outer.traceback);
    hook_depth--;
    hooks_running--;
    PyGILState_Release(hook->lock);
    return has_raised;
}

PyObject *after_hooks(PyObject *result) {
    if (!exceptions_waiting || !waiting.type || hook_depth) {
        return result;
    }
    const Raised raised = waiting;
    waiting = (Raised){0};
    exceptions_waiting--;
    Py_XDECREF(result);
    PyErr_Restore(raised.type, raised.value, raised.traceback);
    return NULL;
}

void report_hooks(void) {
    Raised outer;
    if (exceptions_waiting) {
        PyErr_Fetch(&outer.type, &outer.value, &outer.traceback);
        after_hooks(NULL);
        if (PyErr_Occurred()) {
            PyErr_WriteUnraisable(NULL);
        }
        PyErr_Restore(outer.type, outer.value, outer.traceback);
    }
}

/* The bound method keeps its object alive, even if a collection frees the timer during the call. */
static PyObject *call_method(PyObject *object, const char *name, PyObject *first, PyObject *second) {
    PyObject *const arguments[] = {first, second};
    PyObject *key = PyUnicode_InternFromString(name); /* any other str would miss the type's cache */
    PyObject *method = key ? PyObject_GetAttr(object, key) : NULL;
    Py_XDECREF(key);
    PyObject *result =
        method ? PyObject_Vectorcall(method, arguments, second ? 2 : first != NULL, NULL) : NULL;
    Py_XDECREF(method);
    return result;
}

void log_hook(void *Py_UNUSED(user), stagetimer_level level, const char *line) {
    Hook hook;
    if (enter_hook(&hook)) {
        Py_XDECREF(PyObject_CallFunction(package.log, "iN", (int)level, from_utf8(line, strlen(line))));
        leave_hook(&hook);
    } else if (level != STAGETIMER_INFO) {
        fprintf(stderr, "%s\n", line);
    }
}

uint64_t clock_hook(void *hooks) {
    Hook hook;
    uint64_t ns = 0;
    if (enter_hook(&hook)) {
        PyObject *now = call_method(hooks, "clock", NULL, NULL);
        ns = now ? PyLong_AsUnsignedLongLong(now) : 0;
        Py_XDECREF(now);
        ns = leave_hook(&hook) ? 0 : ns;
    }
    return ns;
}

/* ---- Profiles ---- */

/* The library may also write on a thread that does not have the interpreter's lock, or knows no Python. */
void *before_writing(void) {
#if PY_VERSION_HEX >= 0x030d0000
    const PyThreadState *holder = PyThreadState_GetUnchecked();
#else
    const PyThreadState *holder = _PyThreadState_UncheckedGet();
#endif
    return Py_IsInitialized() && holder && holder == PyGILState_GetThisThreadState() ? PyEval_SaveThread()
                                                                                     : NULL;
}

void after_writing(void *thread) {
    if (thread) {
        PyEval_RestoreThread(thread);
    }
}

/* `path` may be NULL, which is passed as None. A method that returns a str has failed, for that reason. */
static int tell_profiler(void *profiler, const char *method, const char *path, char *why, size_t why_size) {
    Hook hook;
    if (!enter_hook(&hook)) {
        return 1;
    }
    PyObject *argument = path ? PyUnicode_DecodeFSDefault(path) : Py_NewRef(Py_None);
    PyObject *answer = argument ? call_method(profiler, method, argument, NULL) : NULL;
    const char *reason = answer && PyUnicode_Check(answer) ? PyUnicode_AsUTF8(answer) : NULL;
    snprintf(why, why_size, "%s", reason ? reason : "");
    Py_XDECREF(argument);
    Py_XDECREF(answer);
    return leave_hook(&hook) || reason;
}

void file_hook(void *profiler, const char *path) {
    tell_profiler(profiler, "on_file", path, NULL, 0);
}

void waiting_hook(void *hooks) {
    tell_profiler(hooks, "on_waiting", NULL, NULL, 0);
}

static int start_capture(void *profiler, const char *path, char *why, size_t why_size) {
    return tell_profiler(profiler, "on_capture_start", path, why, why_size);
}

static int stop_capture(void *profiler) {
    return tell_profiler(profiler, "on_capture_stop", NULL, NULL, 0);
}

stagetimer_capture capture_hooks(PyObject *profiler, const char *suffix) {
    return (stagetimer_capture){
        .suffix = suffix, .user = profiler, .start = start_capture, .stop = stop_capture};
}

/* ---- Devices ---- */

/* Calls a method of the device, and hands a real answer to `take`, if that is given. */
static int ask_device(void *device, const char *method, PyObject *first, PyObject *second,
                      int (*take)(PyObject *answer, void *out), void *out) {
    Hook hook;
    if (!enter_hook(&hook)) {
        return STAGETIMER_NOT_NOW;
    }
    int status = STAGETIMER_NOT_NOW;
    if (!suspensions) {
        device_calls++;
        PyObject *answer = call_method(device, method, first, second);
        device_calls--;
        if (answer && answer != Py_NotImplemented) {
            status = take ? take(answer, out) : 0;
        }
        Py_XDECREF(answer);
    }
    return leave_hook(&hook) ? 1 : status;
}

static int take_marker(PyObject *answer, void *marker) {
    Py_XSETREF(*(PyObject **)marker, Py_NewRef(answer));
    return 0;
}

static int take_truth(PyObject *answer, void *Py_UNUSED(out)) {
    return PyObject_IsTrue(answer) > 0 ? 0 : STAGETIMER_NOT_NOW;
}

static int take_number(PyObject *answer, void *number) {
    *(int64_t *)number = PyLong_AsLongLong(answer);
    return 0;
}

static int probe_device(void *device, char *why, size_t why_size) {
    snprintf(why, why_size, "its probe raised an exception");
    return ask_device(device, "probe", NULL, NULL, NULL, NULL);
}

static int sync_device(void *device) {
    return ask_device(device, "sync", NULL, NULL, NULL, NULL);
}

static int mark_device(void *device, void **marker) {
    return ask_device(device, "mark", *marker ? *marker : Py_None, NULL, take_marker, marker);
}

static int poll_device(void *device, void *marker, bool wait) {
    return ask_device(device, "poll", marker, wait ? Py_True : Py_False, take_truth, NULL);
}

static int time_between(void *device, void *from, void *to, int64_t *ns) {
    return ask_device(device, "elapsed", from, to, take_number, ns);
}

static int device_memory(void *device, uint64_t *used_bytes) {
    return ask_device(device, "memory", NULL, NULL, take_number, used_bytes);
}

static int device_of(void *device, void *marker) {
    int64_t index = 0;
    return ask_device(device, "device_of", marker, NULL, take_number, &index) ? 0 : (int)index;
}

static void release_marker(void *Py_UNUSED(device), void *marker) {
    Hook hook;
    if (enter_hook(&hook)) {
        Py_XDECREF((PyObject *)marker);
        leave_hook(&hook);
    }
}

stagetimer_device device_hooks(PyObject *device, const char *name) {
    stagetimer_device hooks = {.name = name, .user = device};
    hooks.probe = PyObject_HasAttrString(device, "probe") ? probe_device : NULL;
    hooks.sync = PyObject_HasAttrString(device, "sync") ? sync_device : NULL;
    hooks.memory = PyObject_HasAttrString(device, "memory") ? device_memory : NULL;
    hooks.device_of = PyObject_HasAttrString(device, "device_of") ? device_of : NULL;
    if (PyObject_HasAttrString(device, "mark")) {
        hooks.mark = mark_device;
        hooks.poll = poll_device;
        hooks.elapsed = time_between;
        hooks.release = release_marker;
    }
    return hooks;
}

/* Changes the number of suspensions, and returns whether another thread is still in a call of a device. */
static PyObject *suspend(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int change;
    if (!PyArg_ParseTuple(arguments, "i", &change)) {
        return NULL;
    }
    suspensions += change;
    return PyBool_FromLong(device_calls > 0 && !hook_depth);
}

/* The threads that were in a device's call do not exist in the child. */
static PyObject *after_fork(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    device_calls = 0;
    Py_RETURN_NONE;
}

PyMethodDef hook_functions[] = {
    {"suspend", suspend, METH_VARARGS, NULL}, {"after_fork", after_fork, METH_NOARGS, NULL}, {0}};
