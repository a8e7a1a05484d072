/* Call a kernel that is a Python function, with arrays for its inputs and outputs. */
#include "kernel.h"

#ifndef _WIN32
#include <pthread.h>
#include <unistd.h>
#endif

static long python_calls;

long kernel_python_calls(void) { return ATOMIC_READ(&python_calls); }

/* The engine frees or reuses its buffers, while an op may keep its arguments. So an input is a
 * copy, unless it lies in an array that the caller fed, which the view can keep alive. */
static PyObject *read_input(Kernel *kernel, OrtValue *value, const Declared *declared) {
    Engine *engine = kernel->engine;
    Layout layout;
    if (layout_read(engine, value, &layout) < 0) return NULL;
    if (!declared->dtype || layout.element != declared->element)
        return PyObject_CallMethod((PyObject *)kernel, "_read", "N", PyLong_FromVoidPtr(value));

    size_t bytes = layout_bytes(&layout, declared->dtype);
    if (bytes > STAGED_BYTES && layout.element != ELEMENT_STRING) {
        void *data;
        if (engine_check(engine, engine->GetTensorMutableData(value, &data)) < 0) return NULL;
        PyObject *fed = flight_find_array(data, bytes);
        /* Inside a tuple, so that numpy cannot be asked to make the view writable. */
        PyObject *base = fed ? Py_BuildValue("(N)", fed) : NULL;
        if (base) return array_over(declared->dtype, &layout, data, NPY_ARRAY_CARRAY_RO, base);
        if (fed) return NULL;
    }
    PyObject *array = array_from_value(engine, value, &layout, declared->dtype);
    if (array) PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
    return array;
}

static PyObject *read_inputs(Kernel *kernel, void *context) {
    Engine *engine = kernel->engine;
    size_t given, fixed = PyTuple_Size(kernel->absent), last = kernel->input_count - 1;
    if (engine_check(engine, engine->KernelContext_GetInputCount(context, &given)) < 0) return NULL;
    size_t count = given > fixed ? given : fixed;
    PyObject *arguments = PyTuple_New(count);
    for (size_t index = 0; arguments && index < count; index++) {
        OrtValue *value = NULL;
        PyObject *argument = NULL;
        const Declared *declared = &kernel->inputs[index < last ? index : last];
        OrtStatus *status =
            index < given ? engine->KernelContext_GetInput(context, index, &value) : NULL;
        if (status) engine_raise(engine, status);
        else if (value) argument = read_input(kernel, value, declared);
        else argument = Py_NewRef(index < fixed ? PyTuple_GetItem(kernel->absent, index) : Py_None);
        if (!argument || PyTuple_SetItem(arguments, index, argument) < 0) Py_CLEAR(arguments);
    }
    return arguments;
}

static PyObject *result_at(PyObject *result, Py_ssize_t index) {
    return PyTuple_CheckExact(result) ? PyTuple_GetItem(result, index) : result;
}

static bool ties_hold(PyArrayObject *array, const Declared *declared, PyObject *arguments) {
    for (int axis = 0; axis < declared->rank; axis++) {
        npy_intp size = declared->dims[axis];
        if (!is_tied(size)) continue;
        PyArrayObject *input = (PyArrayObject *)PyTuple_GetItem(arguments, tied_input(size));
        if (!PyArray_Check((PyObject *)input) || tied_axis(size) >= PyArray_NDIM(input) ||
            PyArray_DIM(input, tied_axis(size)) != PyArray_DIM(array, axis))
            return false;
    }
    return true;
}

static bool results_fit(Kernel *kernel, PyObject *result, PyObject *arguments) {
    Py_ssize_t count = kernel->output_count;
    if (!count || count != (PyTuple_CheckExact(result) ? PyTuple_Size(result) : 1)) return false;
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *each = result_at(result, index);
        const Declared *declared = &kernel->outputs[index];
        if (!array_fits(each, declared) || !ties_hold((PyArrayObject *)each, declared, arguments))
            return false;
    }
    return true;
}

/* 1 if a string was refused: Python then goes over the results again, and says why. */
static int write_outputs(Kernel *kernel, void *context, PyObject *result) {
    Engine *engine = kernel->engine;
    long any_large = 0;
    for (Py_ssize_t index = 0; index < kernel->output_count; index++) {
        PyArrayObject *array = (PyArrayObject *)result_at(result, index);
        OrtValue *value = NULL;
        void *data;
        Py_ssize_t refused;
        size_t bytes = array_bytes(array);
        bool text = kernel->outputs[index].element == ELEMENT_STRING;
        bool large = bytes >= GIVEN_BYTES && !text;
        if (large) any_large = 1;
        Offer offer = {PyArray_DATA(array), bytes};
        if (large && Py_REFCNT(result) == 1 && kernel_can_give_away(array)) recycler_offer(&offer);
        OrtStatus *status = engine->KernelContext_GetOutput(context, index, PyArray_DIMS(array),
                                                            PyArray_NDIM(array), &value);
        if (large) recycler_offer(NULL);
        if (engine_check(engine, status) < 0) return -1;
        if (!value || !bytes) continue;
        if (text) {
            if (strings_fill(engine, value, array, &refused) < 0) return -1;
            if (refused >= 0) return 1;
        } else {
            if (engine_check(engine, engine->GetTensorMutableData(value, &data)) < 0) return -1;
            if (data != PyArray_DATA(array)) memcpy(data, PyArray_DATA(array), bytes);
        }
    }
    if (any_large != ATOMIC_READ(&kernel->had_large_result))
        ATOMIC_EXCHANGE(&kernel->had_large_result, any_large);
    return 0;
}

static int call_back(Kernel *kernel, const char *method, void *context, PyObject *argument) {
    PyObject *done = PyObject_CallMethod((PyObject *)kernel, method, "NO",
                                         PyLong_FromVoidPtr(context), argument);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

static PyObject *call(Kernel *kernel, PyObject *arguments) {
    if (ATOMIC_READ(&kernel->had_large_result))
        return kernel_call_in_recycler(kernel->function, arguments);
    return PyObject_Call(kernel->function, arguments, NULL);
}

static int compute_in_python(Kernel *kernel, void *context) {
    PyObject *arguments = read_inputs(kernel, context), *result = NULL;
    int outcome = -1;
    if (arguments && kernel->function == Py_None) {
        outcome = call_back(kernel, "_compute_with_context", context, arguments);
    } else if (arguments && (result = call(kernel, arguments))) {
        bool fit = results_fit(kernel, result, arguments);
        outcome = fit ? write_outputs(kernel, context, result) : 1;
        if (outcome > 0) outcome = call_back(kernel, "_deliver", context, result);
    }
    Py_XDECREF(result);
    Py_XDECREF(arguments);
    return outcome;
}

static OrtStatus *report(Kernel *kernel, void *context) {
    OrtStatus *status = NULL;
    PyObject *error = exception_take();
    PyObject *address = PyObject_CallMethod((PyObject *)kernel, "_report", "NO",
                                            PyLong_FromVoidPtr(context), error);
    if (!address || !as_address(address, &status)) { /* out of stack, or Ctrl-C: still fail */
        PyObject *second = exception_take();
        flight_fail(PyThread_get_thread_ident(), is_interruption(second) ? second : error);
        Py_DECREF(second);
        status = kernel->engine->CreateStatus(STATUS_FAIL, "A Python op failed.");
    }
    Py_XDECREF(address);
    Py_DECREF(error);
    return status;
}

#ifndef _WIN32
/* Python ends a daemon thread that wakes during finalization by unwinding its stack, and the
 * engine's frames would turn that into an abort. */
static void park_for_ever(void *unused) {
    for (;;) pause();
}
#endif

static OrtStatus *compute_with_gil(Kernel *kernel, void *context) {
    PyGILState_STATE state = PyGILState_Ensure();
    OrtStatus *status = compute_in_python(kernel, context) < 0 ? report(kernel, context) : NULL;
    PyGILState_Release(state);
    return status;
}

OrtStatus *kernel_compute_in_python(Kernel *kernel, void *context) {
    OrtStatus *volatile status;
    ATOMIC_ADD(&python_calls, 1);
#ifdef _WIN32
    status = compute_with_gil(kernel, context);
#else
    pthread_cleanup_push(park_for_ever, NULL);
    status = compute_with_gil(kernel, context);
    pthread_cleanup_pop(0);
#endif
    ATOMIC_ADD(&python_calls, -1);
    return status;
}
