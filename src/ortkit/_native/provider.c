/* The fields of a plug-in provider's structs that need no Python. python_providers/plugin.py lays
 * the structs out and fills them in. The engine calls some of these where an exception could go
 * nowhere, such as while it frees a session. */
#include "kernel.h"

/* An OrtEpFactory, an OrtEp or an OrtNodeComputeInfo. They grow with each release, and the engine
 * tests newer fields for NULL without asking for the version, so there is room to spare. */
typedef struct Struct {
    void *fields[128];
    const char *name;
    void *next; /* a factory's OrtEp, or a compute info's Kernel */
    const void *logger;
} Struct;

static const char *name(Struct *self) { return self->name; }

/* The engine insists on a semantic version. */
static const char *version(Struct *self) { return "1.0.0"; }

static OrtStatus *create_ep(Struct *factory, void *devices, void *metadata, size_t count,
                            void *options, const void *logger, Struct **ep) {
    *ep = factory->next;
    (*ep)->logger = logger;
    return NULL;
}

static OrtStatus *create_no_transfer(Struct *factory, void **transfer) {
    *transfer = NULL;
    return NULL;
}

static OrtStatus *create_state(Struct *info, void *context, void **state) {
    *state = info->next;
    return NULL;
}

static OrtStatus *compute(Struct *info, Kernel *kernel, void *context) {
    return kernel_compute(kernel, context);
}

/* The session's handle owns all the structs. */
static void release(Struct *self) {}

PyObject *provider_functions(void) {
#define ENTRY(function) #function, PyLong_FromVoidPtr((void *)function)
    return Py_BuildValue("{sNsNsNsNsNsNsN}", ENTRY(name), ENTRY(version), ENTRY(create_ep),
                         ENTRY(create_no_transfer), ENTRY(create_state), ENTRY(compute),
                         ENTRY(release));
}
