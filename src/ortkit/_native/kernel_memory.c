/* Let the engine take over a large result of a Python op, in place of a copy.
 *
 * The engine cannot be given a buffer for an output: it asks its allocator for one. So while an op
 * with large results runs, numpy gets its memory from the recycler too, and the recycler answers
 * the engine's request with the block that the result already lies in. */
#include "kernel.h"

static void *allocate(void *context, size_t size) { return recycler_new_block(size); }

static void *allocate_zeroed(void *context, size_t count, size_t size) {
    return size && count > SIZE_MAX / size ? NULL : recycler_new_zeroed_block(count * size);
}

static void *reallocate(void *context, void *data, size_t size) {
    void *moved = recycler_new_block(size);
    if (moved && data) {
        size_t had = recycler_block_size(data);
        memcpy(moved, data, had < size ? had : size);
        recycler_drop_block(data);
    }
    return moved;
}

static void release(void *context, void *data, size_t size) {
    if (data) recycler_drop_block(data);
}

static PyDataMem_Handler functions = {
    "ortkit", 1, {NULL, allocate, allocate_zeroed, reallocate, release}};
static PyObject *handler;

int kernel_memory_init(void) {
    handler = PyCapsule_New(&functions, "mem_handler", NULL);
    return handler ? 0 : -1;
}

/* A handler that the program has chosen stays in place. */
PyObject *kernel_call_in_recycler(PyObject *function, PyObject *arguments) {
    PyObject *before = PyDataMem_GetHandler(), *type, *error, *traceback;
    bool ordinary = before == PyDataMem_DefaultHandler;
    if (!before) return NULL;
    Py_DECREF(before);
    if (!ordinary) return PyObject_Call(function, arguments, NULL);

    if (!(before = PyDataMem_SetHandler(handler))) return NULL;
    PyObject *result = PyObject_Call(function, arguments, NULL);
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(PyDataMem_SetHandler(before)); /* should this fail, ours serves as well */
    PyErr_Restore(type, error, traceback);
    Py_DECREF(before);
    return result;
}

static bool held_once(PyArrayObject *array) {
    return Py_REFCNT((PyObject *)array) == 1 && !((PyArrayObject_fields *)array)->weakreflist;
}

/* Whatever can still reach the memory holds a reference to its owner: a view, a memoryview, a
 * tensor of another library. Such a result is copied, so neither side sees the other's writes. */
bool kernel_can_give_away(PyArrayObject *array) {
    PyArrayObject *owner = array;
    PyObject *base = PyArray_BASE(array);
    if (base) {
        if (!PyArray_CheckExact(base)) return false;
        owner = (PyArrayObject *)base;
    }
    return held_once(array) && held_once(owner) && PyArray_CHKFLAGS(owner, NPY_ARRAY_OWNDATA) &&
           PyArray_HANDLER(owner) == handler && PyArray_DATA(owner) == PyArray_DATA(array) &&
           array_bytes(owner) == array_bytes(array);
}
