/* The module itself, and text on its way to and from the header. */
#include "extension.h"

Package package;

PyObject *from_utf8(const char *text, size_t length) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)length, "replace");
}

PyObject *clean_text(PyObject *text, const char *what) {
    if (!PyUnicode_Check(text)) {
        return PyErr_Format(PyExc_TypeError, "%s must be a str, not %s", what, Py_TYPE(text)->tp_name);
    }
    Py_ssize_t length;
    const char *utf8 = PyUnicode_AsUTF8AndSize(text, &length);
    if (utf8 && strlen(utf8) == (size_t)length) {
        return Py_NewRef(text);
    }
    PyErr_Clear();
    PyObject *encoded = PyUnicode_AsEncodedString(text, "utf-8", "replace");
    PyObject *bytes = encoded ? PyObject_CallMethod(encoded, "replace", "y#y", "", (Py_ssize_t)1, "?") : NULL;
    PyObject *clean = bytes ? PyUnicode_FromEncodedObject(bytes, "utf-8", NULL) : NULL;
    Py_XDECREF(encoded);
    Py_XDECREF(bytes);
    if (clean && !PyUnicode_AsUTF8(clean)) { /* the str keeps the result, so later calls cannot fail */
        Py_CLEAR(clean);
    }
    return clean;
}

int to_text(PyObject *object, void *result) {
    Text *text = result;
    text->owner = object == Py_None ? Py_NewRef(object) : clean_text(object, "a name");
    text->utf8 = text->owner && object != Py_None ? PyUnicode_AsUTF8(text->owner) : NULL;
    return text->owner != NULL;
}

static PyObject *connect_package(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Package given;
    if (!PyArg_ParseTuple(arguments, "O!OOOO", &PyType_Type, &given.request_type, &given.log, &given.classify,
                          &given.decorate, &given.follow)) {
        return NULL;
    }
    if (!PyType_IsSubtype((PyTypeObject *)given.request_type, &HandleType)) {
        return PyErr_Format(PyExc_TypeError, "the type of requests must derive from Handle");
    }
    Py_INCREF(arguments); /* for good: hooks may run until the interpreter ends */
    package = given;
    stagetimer_set_log(stagetimer_default(), log_hook, NULL);
    stagetimer_set_writing_hooks(before_writing, after_writing);
    Py_RETURN_NONE;
}

static PyMethodDef module_functions[] = {{"connect", connect_package, METH_VARARGS, NULL}, {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "stagetimer._core", .m_size = -1};

static int fill_module(PyObject *module) {
    PyTypeObject *const types[] = {&HandleType, &TimerType, &BlockType, &BoundType,
                                   &TimedType,  &EntryType, &LocalType};
    PyMethodDef *const functions[] = {module_functions,  hook_functions,   handle_functions,
                                      report_functions,  timer_functions,  entry_functions,
                                      context_functions, profile_functions};
    for (size_t i = 0; i < sizeof types / sizeof(PyTypeObject *); i++) {
        if (PyModule_AddType(module, types[i]) < 0) {
            return -1;
        }
    }
    for (size_t i = 0; i < sizeof functions / sizeof(PyMethodDef *); i++) {
        if (PyModule_AddFunctions(module, functions[i]) < 0) {
            return -1;
        }
    }
    return PyModule_AddStringConstant(module, "VERSION", STAGETIMER_VERSION);
}

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (fill_module(module) < 0 || start_blocks() < 0 || start_contexts() < 0)) {
        Py_CLEAR(module);
    }
    return module;
}
