/* Cleanup that Ctrl-C neither cuts short nor gets lost in.
 *
 * Python runs a signal's handler inside whatever function the main thread is in, and drops what a
 * finalizer or a callback raises. Here the function is called again, so it must bear that, and the
 * interruption is raised in the next Python code that the main thread runs. */
#include "native.h"

/* Only the main thread touches these. */
static PyObject *postponed;
static bool scheduled;

PyObject *exception_take(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

static int exception_restore(PyObject *error) {
    PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(error)), error, PyException_GetTraceback(error));
    return -1;
}

static PyObject *take_postponed(void) {
    PyObject *error = postponed;
    postponed = NULL;
    return error;
}

int shield_raise_postponed(void) { return postponed ? exception_restore(take_postponed()) : 0; }

void shield_forget(void) { Py_CLEAR(postponed); }

static int when_python_resumes(void *unused) {
    scheduled = false;
    return shield_raise_postponed();
}

/* Takes over the reference. Like two signals, two interruptions may arrive as one. */
static void postpone(PyObject *interruption) {
    if (postponed) Py_DECREF(interruption);
    else postponed = interruption;
    if (!scheduled) scheduled = Py_AddPendingCall(when_python_resumes, NULL) == 0;
}

/* `arguments` may be NULL. */
PyObject *shield_call(PyObject *function, PyObject *arguments) {
    if (!interrupt_on_main_thread()) return PyObject_CallObject(function, arguments);
    PyObject *earlier = take_postponed(), *result = PyObject_CallObject(function, arguments);
    if (!result) {
        PyObject *error = exception_take();
        result = PyObject_CallObject(function, arguments);
        if (is_interruption(error)) {
            postpone(error);
        } else if (result) { /* a handler's own exception, or a fault that did not repeat */
            Py_CLEAR(result);
            exception_restore(error);
        } else {
            Py_DECREF(error);
        }
    }
    if (earlier) postpone(earlier);
    return result;
}

/* For an exception that has nobody to go to. */
void shield_report(PyObject *source) {
    if (interrupt_on_main_thread() && is_interruption(PyErr_Occurred())) postpone(exception_take());
    else PyErr_WriteUnraisable(source);
}

/* shielded(function, *arguments) */
static PyObject *shielded(PyObject *module, PyObject *args) {
    PyObject *function = PyTuple_GetItem(args, 0);
    PyObject *arguments = function ? PyTuple_GetSlice(args, 1, PY_SSIZE_T_MAX) : NULL;
    PyObject *result = arguments ? shield_call(function, arguments) : NULL;
    Py_XDECREF(arguments);
    return result;
}

PyMethodDef shield_functions[] = {
    {"shielded", shielded, METH_VARARGS, NULL},
    {0},
};
