/* The module object. */
#define ORTKIT_IMPORTS_NUMPY
#include "native.h"

/* Not a PyMutex: that can be handed to a waiting thread which fork or exit has just suspended for
 * good. A thread that waits for the system's mutex stays attached, so neither can start. */
#if defined(Py_GIL_DISABLED) && defined(_WIN32)
#include <windows.h>
static SRWLOCK mutex = SRWLOCK_INIT;
void shared_state_lock(void) { AcquireSRWLockExclusive(&mutex); }
void shared_state_unlock(void) { ReleaseSRWLockExclusive(&mutex); }
#elif defined(Py_GIL_DISABLED)
#include <pthread.h>
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
void shared_state_lock(void) { pthread_mutex_lock(&mutex); }
void shared_state_unlock(void) { pthread_mutex_unlock(&mutex); }
#endif

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "ortkit._native._compiled",
    .m_size = -1,
};

/* The type is never released, so C code may keep a bare pointer to it. */
static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

PyMODINIT_FUNC PyInit__compiled(void) {
    if (PyArray_ImportNumPyAPI() < 0 || log_queue_reset() < 0 || recycler_init() < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    if (!(engine_type = add_type(module, &engine_spec)) ||
        !(counter_type = add_type(module, &counter_spec)) || !add_type(module, &flight_spec) ||
        !add_type(module, &plan_spec) || PyModule_AddFunctions(module, flight_functions) < 0 ||
        !add_type(module, &forests_spec) || PyModule_AddFunctions(module, repeated_functions) < 0 ||
        PyModule_AddFunctions(module, interrupt_functions) < 0 ||
        PyModule_AddFunctions(module, shield_functions) < 0 ||
        PyModule_AddFunctions(module, literal_functions) < 0 ||
        PyModule_AddFunctions(module, recycler_functions) < 0 ||
        PyModule_AddFunctions(module, log_functions) < 0 || kernel_add_to(module) < 0) {
        Py_CLEAR(module);
    }
    return module;
}
