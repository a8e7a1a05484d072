/* The calls now inside the engine. Fork and exit must know them, wait for them and stop them;
 * lifecycle.py decides how. */
#include "plan.h"

static Flight *newest;
static PyObject *gate; /* while set, each call passes through it first */
static unsigned long gate_changes;

/* Returns with the lock held, unless it fails. The gate is Python code, so it may have been opened
 * and closed again by the time that it returns. */
static int pass_gate_and_lock(void) {
    LOCK();
    while (gate) {
        unsigned long seen = gate_changes;
        PyObject *closed = Py_NewRef(gate);
        UNLOCK();
        PyObject *result = PyObject_CallNoArgs(closed);
        Py_DECREF(closed);
        if (!result) return -1;
        Py_DECREF(result);
        LOCK();
        if (seen == gate_changes) break;
    }
    return 0;
}

/* The caller has set `session`, `stop` and `stop_argument`, and zeroed the rest. */
int flight_begin(Flight *flight) {
    flight->thread = PyThread_get_thread_ident();
    if (pass_gate_and_lock() < 0) return -1;
    flight->next = newest;
    if (newest) newest->previous = flight;
    newest = flight;
    UNLOCK();
    interrupt_watch(flight);
    return 0;
}

static void unlink_flight(Flight *flight) {
    if (flight->next) flight->next->previous = flight->previous;
    if (flight->previous) flight->previous->next = flight->next;
    else if (newest == flight) newest = flight->next;
    flight->previous = flight->next = NULL;
}

/* Fails with whatever outranks the call's own outcome: Ctrl-C, or `fail_flight`'s error. */
int flight_end(Flight *flight) {
    interrupt_unwatch(flight);
    LOCK();
    unlink_flight(flight);
    UNLOCK();
    recycler_call_ended(flight->session != NULL);
    int result = flight->interrupted ? interrupt_check() : 0;
    if (result == 0) result = log_queue_deliver();
    if (result == 0 && (flight->error || flight->interrupted)) {
        if (flight->error && (!flight->interrupted || is_interruption(flight->error)))
            PyErr_SetObject((PyObject *)Py_TYPE(flight->error), flight->error);
        else PyErr_SetNone(PyExc_KeyboardInterrupt);
        result = -1;
    }
    Py_CLEAR(flight->error);
    return result;
}

void flight_stop(Flight *flight) {
    flight->stopped = true;
    if (flight->stop) flight->stop(flight->stop_argument, true);
}

static PyObject *set_gate(PyObject *module, PyObject *callable) {
    LOCK();
    PyObject *before = gate;
    gate = callable == Py_None ? NULL : Py_NewRef(callable);
    gate_changes++;
    UNLOCK();
    Py_XDECREF(before);
    Py_RETURN_NONE;
}

/* [(thread, session)]. The list is copied first, because allocating can run Python code. */
static PyObject *list_flights(PyObject *module, PyObject *unused) {
    size_t count = 0, index = 0;
    LOCK();
    for (Flight *flight = newest; flight; flight = flight->next) count++;
    Flight *copies = malloc((count + 1) * sizeof(Flight));
    for (Flight *flight = newest; copies && flight; flight = flight->next)
        copies[index++] = *flight;
    UNLOCK();
    PyObject *list = copies ? PyList_New(count) : PyErr_NoMemory();
    for (index = 0; list && index < count; index++) {
        Flight *copy = &copies[index];
        PyObject *item = Py_BuildValue("kN", copy->thread, PyLong_FromVoidPtr(copy->session));
        if (!item || PyList_SetItem(list, index, item) < 0) Py_CLEAR(list);
    }
    free(copies);
    return list;
}

/* Stop a thread's innermost call, and have it raise `error`. False if the thread is in none.
 * The first error stands, unless an interruption follows it. */
bool flight_fail(unsigned long thread, PyObject *error) {
    PyObject *outranked = NULL;
    bool outranks = is_interruption(error);
    LOCK();
    Flight *flight = newest;
    while (flight && flight->thread != thread) flight = flight->next;
    if (flight && (!flight->error || (outranks && !is_interruption(flight->error)))) {
        outranked = flight->error;
        flight->error = Py_NewRef(error);
        flight_stop(flight);
    }
    UNLOCK();
    Py_XDECREF(outranked);
    return flight != NULL;
}

static PyObject *fail_flight(PyObject *module, PyObject *args) {
    unsigned long thread;
    PyObject *error;
    if (!PyArg_ParseTuple(args, "kO", &thread, &error)) return NULL;
    return PyBool_FromLong(flight_fail(thread, error));
}

/* The array, fed to this thread's run, that is exactly this memory. A new reference, or NULL. */
PyObject *flight_find_array(const void *data, size_t bytes) {
    LOCK();
    Flight *flight = newest;
    while (flight && flight->thread != PyThread_get_thread_ident()) flight = flight->next;
    UNLOCK();
    for (Py_ssize_t index = 0; flight && index < flight->fed_count; index++) {
        const Slot *slot = &flight->fed[index];
        if (slot->data == data && slot->borrowed_bytes == bytes) return Py_XNewRef(slot->held);
    }
    return NULL;
}

/* A flight may lie on its thread's stack, which goes when a fork or the exit ends that thread. */
static PyObject *forget_other_threads(PyObject *module, PyObject *unused) {
    LOCK();
    for (Flight *flight = newest, *next; flight; flight = next) {
        next = flight->next;
        if (flight->thread != PyThread_get_thread_ident()) unlink_flight(flight);
    }
    UNLOCK();
    Py_RETURN_NONE;
}

static PyObject *reset_after_fork(PyObject *module, PyObject *unused) {
    Py_DECREF(forget_other_threads(module, NULL));
    recycler_reset_after_fork();
    return log_queue_reset() < 0 ? NULL : Py_NewRef(Py_None);
}

PyMethodDef flight_functions[] = {
    {"set_gate", set_gate, METH_O, NULL},
    {"list_flights", list_flights, METH_NOARGS, NULL},
    {"fail_flight", fail_flight, METH_VARARGS, NULL},
    {"forget_other_threads", forget_other_threads, METH_NOARGS, NULL},
    {"reset_after_fork", reset_after_fork, METH_NOARGS, NULL},
    {0},
};

/* `with Flight(session, stop, stop_argument):` marks a call that Python makes through cffi. */
typedef struct {
    PyObject_HEAD
    Flight flight;
} FlightObject;

static int flight_init(FlightObject *self, PyObject *args, PyObject *keywords) {
    Flight *flight = &self->flight;
    return PyArg_ParseTuple(args, "|O&O&O&", as_address, &flight->session, as_address,
                            &flight->stop, as_address, &flight->stop_argument) ? 0 : -1;
}

static PyObject *flight_enter(FlightObject *self, PyObject *unused) {
    if (flight_begin(&self->flight) < 0) return NULL;
    Py_INCREF((PyObject *)self); /* the list points into it */
    Py_RETURN_NONE;
}

static PyObject *flight_exit(FlightObject *self, PyObject *args) {
    int result = flight_end(&self->flight);
    Py_DECREF((PyObject *)self);
    return result < 0 ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"__enter__", (PyCFunction)flight_enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)flight_exit, METH_VARARGS, NULL},
    {0},
};

PyType_Spec flight_spec = {
    .name = "ortkit._native.Flight",
    .basicsize = sizeof(FlightObject),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_new, PyType_GenericNew},
                             {Py_tp_init, flight_init},
                             {Py_tp_methods, methods},
                             {0}},
};
