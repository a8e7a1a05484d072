/* Engine(api, cpu_memory, allocator): the addresses of one library's functions. */
#include "native.h"

PyTypeObject *engine_type;

/* An "O&" converter. */
int as_address(PyObject *number, void *address) {
    void *value = PyLong_AsVoidPtr(number);
    memcpy(address, &value, sizeof value);
    return value || !PyErr_Occurred();
}

int engine_raise(Engine *engine, OrtStatus *status) {
    Py_XDECREF(PyObject_CallMethod(engine->api, "check", "N", PyLong_FromVoidPtr(status)));
    return -1;
}

static bool look_up(PyObject *api, const char *name, void *function) {
    PyObject *address = PyObject_CallMethod(api, "address", "s", name);
    bool found = address && as_address(address, function);
    Py_XDECREF(address);
    return found;
}

static PyObject *engine_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    Engine *self = (Engine *)PyType_GenericAlloc(type, 0);
    PyObject *api;
    if (!self) return NULL;
    bool ready = PyArg_ParseTuple(args, "OO&O&", &api, as_address, &self->cpu_memory, as_address,
                                  &self->allocator);
    if (ready) self->api = Py_NewRef(api);
#define LOOK_UP(result, name, ...) ready = ready && look_up(api, #name, &self->name);
    ENGINE_FUNCTIONS(LOOK_UP)
    if (!ready) Py_CLEAR(self);
    return (PyObject *)self;
}

static void engine_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    Py_XDECREF(((Engine *)self)->api);
    PyObject_Free(self);
    Py_DECREF(type);
}

PyType_Spec engine_spec = {
    .name = "ortkit._native.Engine",
    .basicsize = sizeof(Engine),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_new, engine_new},
                             {Py_tp_dealloc, engine_dealloc},
                             {Py_tp_methods, string_methods},
                             {0}},
};
