/* Kernel(engine, inputs, outputs, function, absent, native=0): the trampoline of a custom op.
 *
 * Each port is (dtype, element type); for a native kernel's output, the second is the input whose
 * shape it takes. `absent` holds the argument for each input that a node may leave out. The Python
 * subclass supplies the methods that are called by name. */
#include "plan.h"

#ifndef _WIN32
#include <pthread.h>
#include <unistd.h>
#endif

enum { MOST_NATIVE_PORTS = 64, STATUS_FAIL = 1 };

typedef struct {
    PyObject_HEAD
    Engine *engine;
    PyObject *arguments; /* those of the constructor: they own the dtypes */
    PyObject *function, *absent;
    int (*native)(void **data, int64_t **shapes);
    Py_ssize_t input_count, output_count;
    Declared *inputs, *outputs;
} Kernel;

static long python_calls;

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
        if (fed) return base ? array_over(declared->dtype, &layout, data, NPY_ARRAY_CARRAY_RO, base) : NULL;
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
        OrtStatus *status = index < given ? engine->KernelContext_GetInput(context, index, &value) : NULL;
        if (status) engine_raise(engine, status);
        else if (value) argument = read_input(kernel, value, &kernel->inputs[index < last ? index : last]);
        else argument = Py_NewRef(index < fixed ? PyTuple_GetItem(kernel->absent, index) : Py_None);
        if (!argument || PyTuple_SetItem(arguments, index, argument) < 0) Py_CLEAR(arguments);
    }
    return arguments;
}

static PyObject *result_at(Kernel *kernel, PyObject *result, Py_ssize_t index) {
    return kernel->output_count == 1 ? result : PyTuple_GetItem(result, index);
}

static bool results_fit(Kernel *kernel, PyObject *result) {
    Py_ssize_t count = kernel->output_count;
    if (count != 1 && !(count && PyTuple_CheckExact(result) && PyTuple_Size(result) == count))
        return false;
    for (Py_ssize_t index = 0; index < count; index++)
        if (!array_fits(result_at(kernel, result, index), &kernel->outputs[index])) return false;
    return true;
}

/* 1 if a string was refused: Python then goes over the results again, and says why. */
static int write_outputs(Kernel *kernel, void *context, PyObject *result) {
    Engine *engine = kernel->engine;
    for (Py_ssize_t index = 0; index < kernel->output_count; index++) {
        PyArrayObject *array = (PyArrayObject *)result_at(kernel, result, index);
        OrtValue *value = NULL;
        void *data;
        Py_ssize_t refused;
        OrtStatus *status = engine->KernelContext_GetOutput(context, index, PyArray_DIMS(array),
                                                            PyArray_NDIM(array), &value);
        if (engine_check(engine, status) < 0) return -1;
        if (!value || !array_bytes(array)) continue;
        if (kernel->outputs[index].element == ELEMENT_STRING) {
            if (strings_fill(engine, value, array, &refused) < 0) return -1;
            if (refused >= 0) return 1;
        } else {
            if (engine_check(engine, engine->GetTensorMutableData(value, &data)) < 0) return -1;
            memcpy(data, PyArray_DATA(array), array_bytes(array));
        }
    }
    return 0;
}

static int call_back(Kernel *kernel, const char *method, void *context, PyObject *argument) {
    PyObject *done = PyObject_CallMethod((PyObject *)kernel, method, "NO", PyLong_FromVoidPtr(context), argument);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

static int compute_in_python(Kernel *kernel, void *context) {
    PyObject *arguments = read_inputs(kernel, context), *result = NULL;
    int outcome = -1;
    if (arguments && kernel->function == Py_None) {
        outcome = call_back(kernel, "_compute_with_context", context, arguments);
    } else if (arguments && (result = PyObject_Call(kernel->function, arguments, NULL))) {
        outcome = results_fit(kernel, result) ? write_outputs(kernel, context, result) : 1;
        if (outcome > 0) outcome = call_back(kernel, "_deliver", context, result);
    }
    Py_XDECREF(result);
    Py_XDECREF(arguments);
    return outcome;
}

static PyObject *take_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

static OrtStatus *report(Kernel *kernel, void *context) {
    OrtStatus *status = NULL;
    PyObject *error = take_exception();
    PyObject *address = PyObject_CallMethod((PyObject *)kernel, "_report", "NO", PyLong_FromVoidPtr(context), error);
    if (!address || !as_address(address, &status)) { /* say, out of stack: the run must still fail */
        PyErr_Clear();
        flight_fail(PyThread_get_thread_ident(), error);
        status = kernel->engine->CreateStatus(STATUS_FAIL, "A Python op failed.");
    }
    Py_XDECREF(address);
    Py_DECREF(error);
    return status;
}

static OrtStatus *compute_natively(Kernel *kernel, void *context) {
    Engine *engine = kernel->engine;
    void *data[MOST_NATIVE_PORTS];
    int64_t rows[MOST_NATIVE_PORTS][2 + NPY_MAXDIMS], *shapes[MOST_NATIVE_PORTS];
    OrtStatus *status = NULL;
    OrtValue *value;
    Py_ssize_t port = 0;
    for (Layout layout; !status && port < kernel->input_count; port++) {
        if ((status = engine->KernelContext_GetInput(context, port, &value)) ||
            (status = layout_query(engine, value, &layout)))
            return status;
        if (!layout.element) return engine->CreateStatus(STATUS_FAIL, "An input has too many dimensions.");
        int64_t *shape = shapes[port] = rows[port];
        shape[0] = 1;
        shape[1] = layout.rank;
        for (int axis = 0; axis < layout.rank; axis++) shape[0] *= shape[2 + axis] = layout.dims[axis];
        status = engine->GetTensorMutableData(value, &data[port]);
    }
    for (Py_ssize_t index = 0; !status && index < kernel->output_count; index++, port++) {
        int64_t *shape = shapes[port] = shapes[kernel->outputs[index].element];
        status = engine->KernelContext_GetOutput(context, index, (npy_intp *)shape + 2, shape[1], &value);
        if (!status) status = engine->GetTensorMutableData(value, &data[port]);
    }
    int code = status ? 0 : kernel->native(data, shapes);
    if (!code) return status;
    char message[48];
    PyOS_snprintf(message, sizeof message, "The native kernel returned %d.", code);
    return engine->CreateStatus(STATUS_FAIL, message);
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

static OrtStatus *compute(Kernel *kernel, void *context) {
    if (kernel->native) return compute_natively(kernel, context);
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

/* The session's handle owns the kernels. */
static void destroy(void *kernel) {}

static int parse_ports(PyObject *descriptions, Declared **ports, Py_ssize_t *count) {
    *count = PyTuple_Size(descriptions);
    if (!(*ports = calloc(*count + 1, sizeof(Declared)))) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t index = 0; index < *count; index++) {
        PyObject *dtype;
        int element;
        if (!PyArg_ParseTuple(PyTuple_GetItem(descriptions, index), "Oi", &dtype, &element) ||
            declared_parse(&(*ports)[index], dtype, element, Py_None) < 0)
            return -1;
    }
    return 0;
}

static int kernel_init(Kernel *self, PyObject *args, PyObject *keywords) {
    PyObject *inputs, *outputs;
    if (self->arguments) {
        PyErr_SetString(PyExc_TypeError, "already initialised");
        return -1;
    }
    self->arguments = Py_NewRef(args);
    if (!PyArg_ParseTuple(args, "O!O!O!OO!|O&", engine_type, &self->engine, &PyTuple_Type, &inputs,
                          &PyTuple_Type, &outputs, &self->function, &PyTuple_Type, &self->absent,
                          as_address, &self->native) ||
        parse_ports(inputs, &self->inputs, &self->input_count) < 0)
        return -1;
    return parse_ports(outputs, &self->outputs, &self->output_count);
}

/* No tp_clear: the fields are borrowed from `arguments`, and a cycle has other links to cut. */
static int kernel_traverse(Kernel *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->arguments);
    return 0;
}

static void kernel_dealloc(Kernel *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_GC_UnTrack(self);
    free(self->inputs);
    free(self->outputs);
    Py_XDECREF(self->arguments);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

static PyType_Spec kernel_spec = {
    .name = "ortkit._native.Kernel",
    .basicsize = sizeof(Kernel),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = (PyType_Slot[]){{Py_tp_new, PyType_GenericNew},
                             {Py_tp_init, kernel_init},
                             {Py_tp_traverse, kernel_traverse},
                             {Py_tp_dealloc, kernel_dealloc},
                             {0}},
};

static PyObject *count_python_calls(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(ATOMIC_READ(&python_calls));
}

static int add_object(PyObject *module, const char *name, PyObject *object) {
    int result = object ? PyModule_AddObjectRef(module, name, object) : -1;
    Py_XDECREF(object);
    return result;
}

int kernel_add_to(PyObject *module) {
    static PyMethodDef functions[] = {{"python_ops_running", count_python_calls, METH_NOARGS, NULL}, {0}};
    if (add_object(module, "Kernel", PyType_FromSpec(&kernel_spec)) < 0 ||
        add_object(module, "KERNEL_COMPUTE", PyLong_FromVoidPtr((void *)compute)) < 0 ||
        add_object(module, "KERNEL_DESTROY", PyLong_FromVoidPtr((void *)destroy)) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
