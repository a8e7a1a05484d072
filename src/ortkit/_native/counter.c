/* The count inside a Handle. It lives here so that a run can hold one at no cost, and so that
 * KeyboardInterrupt cannot land between taking a count and entering the `with` block. The subclass
 * supplies `pointer`, `_destroy()` and `_refuse()`. */
#include "native.h"

PyTypeObject *counter_type;

bool counter_try_acquire(Counter *counter) {
    LOCK();
    bool open = counter->open;
    counter->count += open;
    UNLOCK();
    return open;
}

int counter_acquire(Counter *counter) {
    if (counter_try_acquire(counter)) return 0;
    Py_XDECREF(PyObject_CallMethod((PyObject *)counter, "_refuse", NULL));
    return -1;
}

/* Safe while an exception is on its way out. */
void counter_drop(Counter *counter) {
    LOCK();
    bool last = --counter->count == 0;
    UNLOCK();
    if (!last) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *result = PyObject_CallMethod((PyObject *)counter, "_destroy", NULL);
    if (!result && type) PyErr_WriteUnraisable((PyObject *)counter);
    if (type) PyErr_Restore(type, value, traceback);
    Py_XDECREF(result);
}

static int counter_init(Counter *self, PyObject *args, PyObject *keywords) {
    if (!PyArg_ParseTuple(args, "O&", as_address, &self->address)) return -1;
    self->count = 1;
    self->open = true;
    return 0;
}

static PyObject *enter(Counter *self, PyObject *unused) {
    PyObject *pointer = PyObject_GetAttrString((PyObject *)self, "pointer");
    if (pointer && counter_acquire(self) < 0) Py_CLEAR(pointer);
    return pointer;
}

static PyObject *drop(Counter *self, PyObject *unused) {
    counter_drop(self);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *close_once(Counter *self, PyObject *unused) {
    LOCK();
    bool was_open = self->open;
    self->open = false;
    UNLOCK();
    return was_open ? drop(self, NULL) : Py_NewRef(Py_None);
}

static PyObject *get_closed(Counter *self, void *unused) {
    LOCK();
    bool open = self->open;
    UNLOCK();
    return PyBool_FromLong(!open);
}

static PyMethodDef methods[] = {
    {"acquire", (PyCFunction)enter, METH_NOARGS, NULL},
    {"drop", (PyCFunction)drop, METH_NOARGS, NULL},
    {"close", (PyCFunction)close_once, METH_NOARGS, NULL},
    {"__enter__", (PyCFunction)enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)drop, METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef attributes[] = {{"closed", (getter)get_closed, NULL, NULL, NULL}, {0}};

PyType_Spec counter_spec = {
    .name = "ortkit._native.Counter",
    .basicsize = sizeof(Counter),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = (PyType_Slot[]){{Py_tp_new, PyType_GenericNew},
                             {Py_tp_init, counter_init},
                             {Py_tp_methods, methods},
                             {Py_tp_getset, attributes},
                             {0}},
};
