/* What the files of the compiled path share.
 *
 * The extension links nothing and includes no ONNX Runtime header: Python hands it the address of
 * each function it calls. twin/ does the same jobs in Python. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL ortkit_numpy_api
#ifndef ORTKIT_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Shared state is guarded by the GIL, or by one mutex where there is none. No Python code runs
 * between LOCK and UNLOCK. */
#ifdef Py_GIL_DISABLED
void shared_state_lock(void);
void shared_state_unlock(void);
#define LOCK() shared_state_lock()
#define UNLOCK() shared_state_unlock()
#else
#define LOCK() ((void)0)
#define UNLOCK() ((void)0)
#endif

/* For the few flags that signal handlers and the engine's threads touch. */
#ifdef _MSC_VER
#include <intrin.h>
#define ATOMIC_ADD(target, amount) _InterlockedExchangeAdd(target, amount)
#define ATOMIC_EXCHANGE(target, value) _InterlockedExchange(target, value)
#define ATOMIC_READ(target) _InterlockedOr(target, 0)
#define ATOMIC_SET_POINTER(target, value) _InterlockedExchangePointer((void **)(target), value)
#define ATOMIC_EXCHANGE_POINTER ATOMIC_SET_POINTER
#else
#define ATOMIC_EXCHANGE_POINTER(target, value) __atomic_exchange_n(target, value, __ATOMIC_SEQ_CST)
#define ATOMIC_EXCHANGE ATOMIC_EXCHANGE_POINTER
#define ATOMIC_ADD(target, amount) __atomic_fetch_add(target, amount, __ATOMIC_SEQ_CST)
#define ATOMIC_READ(target) __atomic_load_n(target, __ATOMIC_SEQ_CST)
#define ATOMIC_SET_POINTER(target, value) __atomic_store_n(target, value, __ATOMIC_SEQ_CST)
#endif

_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "shapes pass between numpy and ORT as is");

typedef struct OrtStatus OrtStatus;
typedef struct OrtValue OrtValue;
typedef void Task(void *argument, size_t index);

enum { ELEMENT_STRING = 8, ELEMENT_BOOL = 9 };

/* ---- engine.c: one library's functions ---- */

#define ENGINE_FUNCTIONS(X)                                                                        \
    X(OrtStatus *, Run, void *, void *, const char **, OrtValue **, size_t, const char **, size_t, \
      OrtValue **)                                                                                 \
    X(OrtStatus *, CreateRunOptions, void **)                                                      \
    X(OrtStatus *, RunOptionsSetTerminate, void *)                                                 \
    X(OrtStatus *, CreateTensorAsOrtValue, void *, const npy_intp *, size_t, int, OrtValue **)     \
    X(OrtStatus *, CreateTensorWithDataAsOrtValue, void *, void *, size_t, const npy_intp *,       \
      size_t, int, OrtValue **)                                                                    \
    X(OrtStatus *, HasValue, OrtValue *, int *)                                                    \
    X(OrtStatus *, IsTensor, OrtValue *, int *)                                                    \
    X(OrtStatus *, GetTensorMutableData, OrtValue *, void **)                                      \
    X(OrtStatus *, GetTensorElementTypeAndShapeDataReference, OrtValue *, int *,                   \
      const npy_intp **, size_t *)                                                                 \
    X(OrtStatus *, GetTensorTypeAndShape, OrtValue *, void **)                                     \
    X(OrtStatus *, GetTensorElementType, void *, int *)                                            \
    X(OrtStatus *, GetDimensionsCount, void *, size_t *)                                           \
    X(OrtStatus *, GetDimensions, void *, npy_intp *, size_t)                                      \
    X(OrtStatus *, FillStringTensorElement, OrtValue *, const char *, size_t)                      \
    X(OrtStatus *, GetResizedStringTensorElementBuffer, OrtValue *, size_t, size_t, char **)       \
    X(OrtStatus *, GetStringTensorDataLength, OrtValue *, size_t *)                                \
    X(OrtStatus *, GetStringTensorContent, OrtValue *, void *, size_t, size_t *, size_t)           \
    X(OrtStatus *, KernelContext_GetInputCount, void *, size_t *)                                  \
    X(OrtStatus *, KernelContext_GetInput, void *, size_t, OrtValue **)                            \
    X(OrtStatus *, KernelContext_GetOutput, void *, size_t, const npy_intp *, size_t, OrtValue **) \
    X(OrtStatus *, KernelContext_ParallelFor, void *, Task *, size_t, size_t, void *)              \
    X(OrtStatus *, KernelInfoGetAttribute_int64, void *, const char *, int64_t *)                  \
    X(OrtStatus *, ShapeInferContext_GetAttribute, void *, const char *, void **)                  \
    X(OrtStatus *, ShapeInferContext_GetInputTypeShape, void *, size_t, void **)                   \
    X(OrtStatus *, ShapeInferContext_SetOutputTypeShape, void *, size_t, void *)                   \
    X(OrtStatus *, ReadOpAttr, void *, int, void *, size_t, size_t *)                              \
    X(OrtStatus *, CreateTensorTypeAndShapeInfo, void **)                                          \
    X(OrtStatus *, SetTensorElementType, void *, int)                                              \
    X(OrtStatus *, SetDimensions, void *, const npy_intp *, size_t)                                \
    X(OrtStatus *, GetSymbolicDimensions, void *, const char **, size_t)                           \
    X(OrtStatus *, SetSymbolicDimensions, void *, const char **, size_t)                           \
    X(OrtStatus *, CreateStatus, int, const char *)                                                \
    X(void, ReleaseStatus, OrtStatus *)                                                            \
    X(void, ReleaseValue, OrtValue *)                                                              \
    X(void, ReleaseRunOptions, void *)                                                             \
    X(void, ReleaseTensorTypeAndShapeInfo, void *)

/* A function that the library is too old for is NULL. */
typedef struct {
    PyObject_HEAD
    PyObject *api;
    void *cpu_memory;
    void *allocator;
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
    ENGINE_FUNCTIONS(DECLARE)
#undef DECLARE
} Engine;

extern PyType_Spec engine_spec;
extern PyTypeObject *engine_type;
int engine_raise(Engine *engine, OrtStatus *status);
int as_address(PyObject *number, void *address);

/* Like every `int` function here: 0, or -1 with an exception set. */
static inline int engine_check(Engine *engine, OrtStatus *status) {
    return status ? engine_raise(engine, status) : 0;
}

/* ---- counter.c: the count inside a Handle ---- */

typedef struct {
    PyObject_HEAD
    void *address;
    Py_ssize_t count;
    bool open;
    PyObject *parents; /* a tuple of Counters */
    Py_ssize_t parents_held;
} Counter;

extern PyType_Spec counter_spec;
extern PyTypeObject *counter_type;
bool counter_try_acquire(Counter *counter);
int counter_acquire(Counter *counter);
void counter_drop(Counter *counter);

/* ---- flight.c: the calls now inside the engine ---- */

/* RunOptionsSetTerminate or SessionOptionsSetLoadCancellationFlag. Both only set a flag, so a
 * signal handler may call them; the first ignores the extra argument. */
typedef OrtStatus *(*StopFunction)(void *, bool);

typedef struct Flight {
    void *session; /* NULL for a load */
    StopFunction stop;
    void *stop_argument;
    unsigned long thread;
    struct Slot *fed; /* the inputs of a run on the hot path */
    Py_ssize_t fed_count;
    PyObject *error; /* to raise in place of the call's own outcome */
    volatile bool stopped, interrupted;
    bool on_main_thread;
    struct Flight *previous, *next;
    struct Flight *outer; /* the main thread's enclosing flight */
} Flight;

extern PyType_Spec flight_spec;
extern PyMethodDef flight_functions[];
int flight_begin(Flight *flight);
int flight_end(Flight *flight);
void flight_stop(Flight *flight);
bool flight_fail(unsigned long thread, PyObject *error);
PyObject *flight_find_array(const void *data, size_t bytes);

/* ---- interrupt.c: Ctrl-C ---- */

extern PyMethodDef interrupt_functions[];
void interrupt_watch(Flight *flight);
void interrupt_unwatch(Flight *flight);
bool interrupt_on_main_thread(void);
int interrupt_check(void);
int64_t monotonic_nanoseconds(void);

/* KeyboardInterrupt, SystemExit and the like. Takes an exception or its class. */
static inline bool is_interruption(PyObject *error) {
    return !PyErr_GivenExceptionMatches(error, PyExc_Exception);
}

/* ---- shield.c: cleanup that survives Ctrl-C ---- */

extern PyMethodDef shield_functions[];
PyObject *shield_call(PyObject *function, PyObject *arguments);
void shield_report(PyObject *source);
int shield_raise_postponed(void);
void shield_forget(void);
PyObject *exception_take(void);

/* ---- log_queue.c ---- */

extern PyMethodDef log_functions[];
int log_queue_reset(void);
int log_queue_deliver(void);

/* ---- tensors.c and strings.c: between numpy arrays and OrtValues ---- */

/* A declared tensor type. With no `dtype`, only Python can convert its values. */
typedef struct {
    PyArray_Descr *dtype;
    int element;
    int rank;       /* -1: unknown */
    npy_intp *dims; /* -1: free */
} Declared;

/* What an OrtValue holds. `element` is 0 unless that is a dense tensor. */
typedef struct {
    int element, rank;
    const npy_intp *dims;
    npy_intp own_dims[NPY_MAXDIMS];
} Layout;

int declared_parse(Declared *declared, PyObject *dtype, int element, PyObject *dims);
void declared_clear(Declared *declared);
bool array_fits(PyObject *object, const Declared *declared);
OrtStatus *layout_query(Engine *engine, OrtValue *value, Layout *layout);
PyObject *array_over(PyArray_Descr *dtype, const Layout *layout, void *data, int flags,
                     PyObject *base);
PyObject *array_from_value(Engine *engine, OrtValue *value, const Layout *layout,
                           PyArray_Descr *dtype);

extern PyMethodDef string_methods[];
int strings_fill(Engine *engine, OrtValue *value, PyArrayObject *array, Py_ssize_t *refused);
PyObject *strings_read(Engine *engine, OrtValue *value, const Layout *layout);

static inline int layout_read(Engine *engine, OrtValue *value, Layout *layout) {
    return engine_check(engine, layout_query(engine, value, layout));
}

static inline size_t layout_bytes(const Layout *layout, PyArray_Descr *dtype) {
    size_t bytes = PyDataType_ELSIZE(dtype);
    for (int axis = 0; axis < layout->rank; axis++) bytes *= layout->dims[axis];
    return bytes;
}

static inline size_t array_bytes(PyArrayObject *array) {
    size_t bytes = (size_t)PyArray_ITEMSIZE(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) bytes *= PyArray_DIM(array, axis);
    return bytes;
}

/* ---- literals.c: Python's own numbers, strings and lists ---- */

extern PyMethodDef literal_functions[];
/* An array that fits; or NULL, with no exception if the value is just left to Python. */
PyObject *array_from_literal(PyObject *value, const Declared *declared);

/* ---- plan.c, with lane.c and marshal.c (see plan.h) ---- */

extern PyType_Spec plan_spec;

/* ---- kernel.c: the trampoline of custom ops ---- */

int kernel_add_to(PyObject *module);

/* ---- forests.c and repeated.c: tree ensembles ---- */

extern PyType_Spec forests_spec;
extern PyMethodDef repeated_functions[];

/* ---- recycler.c ---- */

typedef struct {
    void *data;
    size_t size;
} Offer;

extern PyMethodDef recycler_functions[];
int recycler_init(void);
void recycler_call_ended(bool was_a_run);
void recycler_reset_after_fork(void);
/* Blocks that numpy fills and the engine may take over, each known by the address of its data. */
void *recycler_new_block(size_t size);
void *recycler_new_zeroed_block(size_t size);
size_t recycler_block_size(void *data);
void recycler_drop_block(void *data);
void recycler_offer(Offer *offer);
