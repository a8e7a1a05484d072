/* Kernel(engine, inputs, outputs, function, absent, native=0): the trampoline of a custom op.
 *
 * Each port is (dtype, element type); for a native kernel's output, the second is the input whose
 * shape it takes. A provider's output may add its declared sizes, which a result must have and a
 * native kernel's buffer gets. `absent` holds the argument for each input that a node may leave
 * out. The Python subclass supplies the methods that are called by name. */
#include "kernel.h"

OrtStatus *kernel_compute(Kernel *kernel, void *context) {
    return (kernel->native ? kernel_compute_natively : kernel_compute_in_python)(kernel, context);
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
        PyObject *dtype, *sizes = Py_None;
        int element;
        PyObject *description = PyTuple_GetItem(descriptions, index);
        if (!PyArg_ParseTuple(description, "Oi|O", &dtype, &element, &sizes) ||
            declared_parse(&(*ports)[index], dtype, element, sizes) < 0)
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
    for (Py_ssize_t index = 0; self->outputs && index < self->output_count; index++)
        declared_clear(&self->outputs[index]);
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
    return PyLong_FromLong(kernel_python_calls());
}

static int add_object(PyObject *module, const char *name, PyObject *object) {
    int result = object ? PyModule_AddObjectRef(module, name, object) : -1;
    Py_XDECREF(object);
    return result;
}

int kernel_add_to(PyObject *module) {
    static PyMethodDef functions[] = {
        {"python_ops_running", count_python_calls, METH_NOARGS, NULL},
        {0},
    };
    if (kernel_memory_init() < 0 ||
        add_object(module, "Kernel", PyType_FromSpec(&kernel_spec)) < 0 ||
        add_object(module, "PROVIDER_FUNCTIONS", provider_functions()) < 0 ||
        add_object(module, "KERNEL_COMPUTE", PyLong_FromVoidPtr((void *)kernel_compute)) < 0 ||
        add_object(module, "KERNEL_DESTROY", PyLong_FromVoidPtr((void *)destroy)) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
