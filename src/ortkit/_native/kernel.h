/* What kernel.c shares with the two ways to compute: kernel_python.c and kernel_native.c. */
#pragma once
#include "plan.h"

enum { STATUS_FAIL = 1 };

typedef struct {
    PyObject_HEAD
    Engine *engine;
    PyObject *arguments; /* those of the constructor: they own the dtypes */
    PyObject *function, *absent;
    int (*native)(void **data, int64_t **shapes);
    Py_ssize_t input_count, output_count;
    Declared *inputs, *outputs;
} Kernel;

/* Both are called without the GIL. */
OrtStatus *kernel_compute_in_python(Kernel *kernel, void *context);
OrtStatus *kernel_compute_natively(Kernel *kernel, void *context);

long kernel_python_calls(void);
