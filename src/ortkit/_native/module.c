/* The module object. */
#define ORTKIT_IMPORTS_NUMPY
#include "native.h"

#ifdef Py_GIL_DISABLED
PyMutex shared_state_mutex;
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
    if (PyArray_ImportNumPyAPI() < 0 || log_queue_reset() < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    if (!(engine_type = add_type(module, &engine_spec)) ||
        !(counter_type = add_type(module, &counter_spec)) || !add_type(module, &flight_spec) ||
        !add_type(module, &plan_spec) || PyModule_AddFunctions(module, flight_functions) < 0 ||
        PyModule_AddFunctions(module, interrupt_functions) < 0 ||
        PyModule_AddFunctions(module, log_functions) < 0) {
        Py_CLEAR(module);
    }
    return module;
}
