/* Profiles. Each call returns the header's status, which the package turns into an exception. */
#include "extension.h"

static PyObject *status_of(stagetimer_status status) {
    return after_hooks(PyLong_FromLong(status));
}

/* The keywords are the fields of stagetimer_profile_desc. `profiler` gets its hooks. */
static PyObject *profile_start(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"timer",
                            "profiler",
                            "follow",
                            "dir",
                            "id",
                            "steps",
                            "outputs",
                            "ranks",
                            "max_bytes",
                            "warmup_steps",
                            "omit_shapes",
                            "omit_stacks",
                            "slower_than_ns",
                            "stall_ns",
                            "max_files",
                            "captures",
                            "capture_suffix",
                            NULL};
    Timer *timer;
    PyObject *profiler;
    const Handle *follow;
    stagetimer_profile_desc desc = {.on_file = file_hook};
    Py_ssize_t max_bytes, length;
    int omit_shapes, omit_stacks, captures;
    unsigned long long slower_than_ns, stall_ns;
    const char *suffix;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!OO!z#ziIznippKKIpz", names, &TimerType, &timer,
                                     &profiler, &HandleType, &follow, &desc.dir, &length, &desc.id,
                                     &desc.steps, &desc.outputs, &desc.ranks, &max_bytes, &desc.warmup_steps,
                                     &omit_shapes, &omit_stacks, &slower_than_ns, &stall_ns, &desc.max_files,
                                     &captures, &suffix) ||
        keep(timer, profiler) < 0 || prepare_request(timer) < 0) {
        return NULL;
    }
    if (follow->pipeline != timer->handle.pipeline) {
        return PyErr_Format(PyExc_ValueError, "the request to follow is of another timer");
    }
    desc.user = profiler;
    desc.max_bytes = (size_t)max_bytes;
    desc.omit_shapes = omit_shapes;
    desc.omit_stacks = omit_stacks;
    desc.slower_than_ns = slower_than_ns;
    desc.stall_ns = stall_ns;
    if (captures) {
        desc.capture = capture_hooks(profiler, suffix);
    }
    stagetimer_status status;
    WITHOUT_LOCK(status = stagetimer_profile_start(follow->pointer, &desc));
    return status_of(status);
}

static PyObject *call_for_timer(PyObject *arguments, stagetimer_status (*function)(stagetimer *)) {
    const Handle *timer;
    if (!PyArg_ParseTuple(arguments, "O!", &TimerType, &timer)) {
        return NULL;
    }
    stagetimer_status status;
    WITHOUT_LOCK(status = function(timer->pointer));
    return status_of(status);
}

static PyObject *profile_stop(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return call_for_timer(arguments, stagetimer_profile_stop);
}

static PyObject *profile_snapshot(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return call_for_timer(arguments, stagetimer_profile_snapshot);
}

static PyObject *profile_flush(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return call_for_timer(arguments, stagetimer_profile_flush);
}

static stagetimer_status discard(stagetimer *timer) {
    stagetimer_profile_discard(timer);
    return STAGETIMER_OK;
}

static PyObject *profile_discard(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return call_for_timer(arguments, discard);
}

static PyObject *profile_running(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *timer;
    if (!PyArg_ParseTuple(arguments, "O!", &TimerType, &timer)) {
        return NULL;
    }
    return after_hooks(PyBool_FromLong(stagetimer_profile_running(timer->pointer)));
}

static PyObject *profile_save(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *timer;
    const char *dir;
    if (!PyArg_ParseTuple(arguments, "O!y", &TimerType, &timer, &dir)) {
        return NULL;
    }
    stagetimer_status status;
    WITHOUT_LOCK(status = stagetimer_profile_save(timer->pointer, dir));
    return status_of(status);
}

static PyObject *set_rank(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int rank, world_size;
    if (!PyArg_ParseTuple(arguments, "ii", &rank, &world_size)) {
        return NULL;
    }
    return status_of(stagetimer_set_rank(rank, world_size));
}

static PyObject *status_text(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int status;
    if (!PyArg_ParseTuple(arguments, "i", &status)) {
        return NULL;
    }
    return PyUnicode_FromString(stagetimer_strerror((stagetimer_status)status));
}

PyMethodDef profile_functions[] = {
    {"profile_start", AS_METHOD(profile_start), METH_VARARGS | METH_KEYWORDS, NULL},
    {"profile_stop", profile_stop, METH_VARARGS, NULL},
    {"profile_snapshot", profile_snapshot, METH_VARARGS, NULL},
    {"profile_flush", profile_flush, METH_VARARGS, NULL},
    {"profile_discard", profile_discard, METH_VARARGS, NULL},
    {"profile_running", profile_running, METH_VARARGS, NULL},
    {"profile_save", profile_save, METH_VARARGS, NULL},
    {"set_rank", set_rank, METH_VARARGS, NULL},
    {"strerror", status_text, METH_VARARGS, NULL},
    {0}};
