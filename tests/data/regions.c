/* An extension that opens two regions round a callback. */
#include <yappi_rs.h>

static const YrsAPI *yrs;

static PyObject *solve(PyObject *module, PyObject *callback)
{
    yrs->region_begin("solve");
    yrs->region_begin("step");
    PyObject *result = PyObject_CallNoArgs(callback);
    yrs->region_end("step");
    yrs->region_end("solve");
    return result;
}

static PyMethodDef methods[] = {{"solve", solve, METH_O, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "regions", NULL, -1, methods};

PyMODINIT_FUNC PyInit_regions(void)
{
    if ((yrs = Yrs_Import()) == NULL) {
        return NULL;
    }
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    if (module != NULL) {
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
    }
#endif
    return module;
}
