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
    long had_large_result; /* in the last call; atomic */
} Kernel;

/* In a declared shape, a size under -1 is tied: it is that of one axis of one input. */
static inline bool is_tied(npy_intp size) { return size < -1; }
static inline Py_ssize_t tied_input(npy_intp size) { return (-2 - size) / NPY_MAXDIMS; }
static inline int tied_axis(npy_intp size) { return (int)((-2 - size) % NPY_MAXDIMS); }

/* These are called without the GIL. */
OrtStatus *kernel_compute(Kernel *kernel, void *context);
OrtStatus *kernel_compute_in_python(Kernel *kernel, void *context);
OrtStatus *kernel_compute_natively(Kernel *kernel, void *context);

long kernel_python_calls(void);

/* provider.c: {name: address} */
PyObject *provider_functions(void);

/* kernel_memory.c. Below this size, copying a result is as cheap as giving it away. */
enum { GIVEN_BYTES = 64 << 10 };
int kernel_memory_init(void);
PyObject *kernel_call_in_recycler(PyObject *function, PyObject *arguments);
bool kernel_can_give_away(PyArrayObject *array);
