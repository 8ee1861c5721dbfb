/* Opens regions in yappi_rs's call tree from an extension module. See docs/probes.md.
 *
 *     static const YrsAPI *yrs;
 *     yrs = Yrs_Import();            // once, in the module's initialization
 *     yrs->region_begin("solve");
 *     ...
 *     yrs->region_end("solve");
 *
 * Nothing needs linking. Later versions only append to the struct.
 */
#ifndef YAPPI_RS_H
#define YAPPI_RS_H

#include <Python.h>

#define YRS_API_VERSION 1
#define YRS_CAPSULE_NAME "yappi_rs._core._C_API"

/* Call these with the thread attached (holding the GIL, where there is one). It may detach between
 * them. Names are UTF-8 and are copied. Neither call fails or disturbs a pending exception, and
 * both return at once while the profiler is stopped. */
typedef struct {
    unsigned int version;
    void (*region_begin)(const char *name);
    /* Ends the innermost open region of this name on this thread, if there is one. */
    void (*region_end)(const char *name);
} YrsAPI;

/* Returns NULL with an exception set if yappi_rs is missing or too old. */
static inline const YrsAPI *Yrs_Import(void)
{
    const YrsAPI *api = (const YrsAPI *)PyCapsule_Import(YRS_CAPSULE_NAME, 0);
    if (api != NULL && api->version < YRS_API_VERSION) {
        PyErr_SetString(PyExc_ImportError, "yappi_rs is older than this extension needs");
        return NULL;
    }
    return api;
}

#endif
