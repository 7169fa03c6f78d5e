/* Reading: the header's text and rows, as str and tuples. A reader may wait for the device or for a lock, so
 * each runs without the interpreter's. */
#include "extension.h"

typedef size_t (*Reader)(stagetimer *timer, void *out, size_t capacity);

/* Calls a reader with more and more room, until all its items fit with one to spare. Free the result with
 * PyMem_Free. NULL with an exception. */
static void *read_all(PyObject *handle, Reader reader, size_t item_size, size_t *count) {
    if (!PyObject_TypeCheck(handle, &HandleType)) {
        return PyErr_Format(PyExc_TypeError, "expected a timer or a request, not %s",
                            Py_TYPE(handle)->tp_name);
    }
    stagetimer *timer = ((Handle *)handle)->pointer;
    for (size_t capacity = 16384 / item_size;; capacity = 2 * *count) {
        void *items = PyMem_Malloc(capacity * item_size);
        if (!items) {
            return PyErr_NoMemory();
        }
        WITHOUT_LOCK(*count = reader(timer, items, capacity));
        if (*count < capacity) {
            return items;
        }
        PyMem_Free(items);
    }
}

static PyObject *read_text(PyObject *handle, Reader reader) {
    size_t length;
    char *text = read_all(handle, reader, 1, &length);
    PyObject *result = text ? from_utf8(text, length) : NULL;
    PyMem_Free(text);
    return after_hooks(result);
}

static PyObject *read_rows(PyObject *handle, Reader reader, size_t row_size,
                           PyObject *(*convert)(const void *row)) {
    size_t count;
    char *rows = read_all(handle, reader, row_size, &count);
    PyObject *list = rows ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < count; i++) {
        PyObject *row = convert(rows + i * row_size);
        if (!row || PyList_Append(list, row) < 0) {
            Py_CLEAR(list);
        }
        Py_XDECREF(row);
    }
    PyMem_Free(rows);
    return after_hooks(list);
}

static PyObject *convert_stage(const void *item) {
    const stagetimer_stage *row = item;
    return Py_BuildValue(
        "NIKKKKKKLLII", from_utf8(row->name, strlen(row->name)), row->depth, (unsigned long long)row->calls,
        (unsigned long long)row->total_ns, (unsigned long long)row->self_ns, (unsigned long long)row->min_ns,
        (unsigned long long)row->max_ns, (unsigned long long)row->device_ns, (long long)row->first_start_ns,
        (long long)row->last_end_ns, row->batch_size, row->flags);
}

static PyObject *convert_step(const void *item) {
    const stagetimer_step *step = item;
    return Py_BuildValue("LKK", (long long)step->index, (unsigned long long)step->total_ns,
                         (unsigned long long)step->device_ns);
}

/* Each defines the module's function `name`, over the header's stagetimer_`name`. */
#define READER(name)                                                                                         \
    static size_t read_##name(stagetimer *timer, void *out, size_t capacity) {                               \
        return stagetimer_##name(timer, out, capacity);                                                      \
    }
#define TEXT_FUNCTION(name)                                                                                  \
    READER(name)                                                                                             \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *handle) {                                   \
        return read_text(handle, read_##name);                                                               \
    }
#define ROWS_FUNCTION(name, type, convert)                                                                   \
    READER(name)                                                                                             \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *handle) {                                   \
        return read_rows(handle, read_##name, sizeof(type), convert);                                        \
    }

TEXT_FUNCTION(format_table)
TEXT_FUNCTION(format_json)
TEXT_FUNCTION(format_perf_dump)
TEXT_FUNCTION(format_summary)
TEXT_FUNCTION(format_open)
TEXT_FUNCTION(format_prometheus)
ROWS_FUNCTION(stages, stagetimer_stage, convert_stage)
ROWS_FUNCTION(tree, stagetimer_stage, convert_stage)
ROWS_FUNCTION(steps, stagetimer_step, convert_step)

static size_t read_all_metrics(stagetimer *Py_UNUSED(timer), void *out, size_t capacity) {
    return stagetimer_format_prometheus_all(out, capacity);
}

static PyObject *format_prometheus_all(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *off = (PyObject *)new_request(NULL, 0);
    PyObject *text = off ? read_text(off, read_all_metrics) : NULL;
    Py_XDECREF(off);
    return text;
}

typedef enum { SUMMARY, OPEN_REQUESTS, OP_TABLE } Printed;

static stagetimer_status print(Printed what, stagetimer *timer, FILE *stream,
                               const stagetimer_ops_desc *ops) {
    return what == SUMMARY         ? stagetimer_print_summary(timer, stream)
           : what == OPEN_REQUESTS ? stagetimer_print_open(timer, stream)
                                   : stagetimer_print_ops(timer, stream, ops);
}

/* printed(timer, what, by=0, sort=0, limit=0) -> (status, text), for reports that exist only as prints. */
static PyObject *printed(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *timer;
    int what, by = 0, sort = 0;
    Py_ssize_t limit = 0;
    if (!PyArg_ParseTuple(arguments, "O!i|iin", &TimerType, &timer, &what, &by, &sort, &limit)) {
        return NULL;
    }
    const stagetimer_ops_desc ops = {(stagetimer_grouping)by, (stagetimer_sort)sort, (size_t)limit};
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (!stream) {
        return PyErr_NoMemory();
    }
    stagetimer_status status;
    WITHOUT_LOCK(status = print((Printed)what, timer->pointer, stream, &ops));
    PyObject *result =
        fclose(stream) == 0 ? Py_BuildValue("iN", (int)status, from_utf8(text, length)) : PyErr_NoMemory();
    free(text);
    return after_hooks(result);
}

/* value(request, stage, name): with None for the name, the stage's seconds. */
static PyObject *value(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Handle *request;
    Text stage = {0}, name = {0};
    PyObject *result = NULL;
    if (PyArg_ParseTuple(arguments, "O!O&O&", &HandleType, &request, to_text, &stage, to_text, &name)) {
        double number;
        WITHOUT_LOCK(number = name.utf8 ? stagetimer_value(request->pointer, stage.utf8, name.utf8)
                                        : stagetimer_seconds(request->pointer, stage.utf8));
        result = after_hooks(PyFloat_FromDouble(number));
    }
    Py_XDECREF(stage.owner);
    Py_XDECREF(name.owner);
    return result;
}

PyMethodDef report_functions[] = {{"format_table", format_table, METH_O, NULL},
                                  {"format_json", format_json, METH_O, NULL},
                                  {"format_perf_dump", format_perf_dump, METH_O, NULL},
                                  {"format_summary", format_summary, METH_O, NULL},
                                  {"format_open", format_open, METH_O, NULL},
                                  {"format_prometheus", format_prometheus, METH_O, NULL},
                                  {"format_prometheus_all", format_prometheus_all, METH_NOARGS, NULL},
                                  {"stages", stages, METH_O, NULL},
                                  {"tree", tree, METH_O, NULL},
                                  {"steps", steps, METH_O, NULL},
                                  {"printed", printed, METH_VARARGS, NULL},
                                  {"value", value, METH_VARARGS, NULL},
                                  {0}};
