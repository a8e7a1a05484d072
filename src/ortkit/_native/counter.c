/* Counter(address, parents=()): the count inside a Handle, which holds one count of each parent.
 *
 * It lives here so that a run can hold one at no cost, and so that KeyboardInterrupt cannot land
 * between taking a count and arranging to drop it. The subclass supplies `pointer`, `_refuse()` and
 * `_destroy()`, which is called again if it is interrupted. */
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

static void destroy(Counter *counter) {
    PyObject *method = PyObject_GetAttrString((PyObject *)counter, "_destroy");
    Py_XDECREF(method ? shield_call(method, NULL) : NULL);
    Py_XDECREF(method);
    for (Py_ssize_t index = 0; index < counter->parents_held; index++)
        counter_drop((Counter *)PyTuple_GetItem(counter->parents, index));
    counter->parents_held = 0;
    Py_CLEAR(counter->parents);
}

/* Safe while an exception is on its way out. */
void counter_drop(Counter *counter) {
    LOCK();
    bool last = --counter->count == 0;
    UNLOCK();
    if (!last) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    destroy(counter);
    if (!type) return;
    if (PyErr_Occurred()) shield_report((PyObject *)counter);
    PyErr_Restore(type, value, traceback);
}

static void counter_close(Counter *counter) {
    LOCK();
    bool was_open = counter->open;
    counter->open = false;
    UNLOCK();
    if (was_open) counter_drop(counter);
}

static int counter_init(Counter *self, PyObject *args, PyObject *keywords) {
    PyObject *parents = NULL;
    if (!PyArg_ParseTuple(args, "O&|O!", as_address, &self->address, &PyTuple_Type, &parents))
        return -1;
    self->count = 1;
    self->open = true;
    self->parents = Py_XNewRef(parents);
    for (; parents && self->parents_held < PyTuple_Size(parents); self->parents_held++) {
        PyObject *parent = PyTuple_GetItem(parents, self->parents_held);
        if (!PyObject_TypeCheck(parent, counter_type))
            PyErr_SetString(PyExc_TypeError, "a parent must be a Counter");
        else if (counter_acquire((Counter *)parent) == 0) continue;
        counter_close(self);
        return -1;
    }
    return 0;
}

/* Once the interpreter is on its way out, leaving an object alone is the safe choice. */
static void counter_finalize(Counter *self) {
    if (!Py_IsInitialized()) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    counter_close(self);
    if (PyErr_Occurred()) shield_report((PyObject *)self);
    PyErr_Restore(type, value, traceback);
}

/* No tp_clear: a parent is older than its child, so a cycle has other links to cut. */
static int counter_traverse(Counter *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->parents);
    return 0;
}

static void counter_dealloc(Counter *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->parents);
    PyObject_GC_Del(self);
    Py_DECREF(type);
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

/* It ignores its arguments, so that it can serve as an `__exit__`. */
static PyObject *close_once(Counter *self, PyObject *unused) {
    counter_close(self);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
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
    {"close", (PyCFunction)close_once, METH_VARARGS, NULL},
    {"__enter__", (PyCFunction)enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)drop, METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef attributes[] = {{"closed", (getter)get_closed, NULL, NULL, NULL}, {0}};

PyType_Spec counter_spec = {
    .name = "ortkit._native.Counter",
    .basicsize = sizeof(Counter),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = (PyType_Slot[]){{Py_tp_new, PyType_GenericNew},
                             {Py_tp_init, counter_init},
                             {Py_tp_finalize, counter_finalize},
                             {Py_tp_traverse, counter_traverse},
                             {Py_tp_dealloc, counter_dealloc},
                             {Py_tp_methods, methods},
                             {Py_tp_getset, attributes},
                             {0}},
};
