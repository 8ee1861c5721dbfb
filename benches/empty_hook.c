/* The interpreter's own cost of calling a native hook: the least that any profiler can add. */
#include <Python.h>

static int ignore_event(PyObject *object, PyFrameObject *frame, int what, PyObject *argument)
{
    return 0;
}

static PyObject *callback(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    Py_RETURN_NONE;
}

static PyObject *set_profile(PyObject *module, PyObject *on)
{
    PyEval_SetProfile(on == Py_True ? ignore_event : NULL, NULL);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"callback", (PyCFunction)(void (*)(void))callback, METH_FASTCALL, NULL},
    {"set_profile", set_profile, METH_O, NULL},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "empty_hook", NULL, -1, methods};

PyMODINIT_FUNC PyInit_empty_hook(void)
{
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    if (module != NULL) {
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
    }
#endif
    return module;
}
