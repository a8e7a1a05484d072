/* Between object arrays of str or bytes, and string tensors. */
#include "native.h"

/* An item's bytes, or NULL if it has none. `*encoded` is set when they had to be made. */
static const char *item_bytes(PyObject *item, Py_ssize_t *size, PyObject **encoded) {
    char *bytes = NULL;
    if (!item) return NULL;
    if (PyUnicode_CheckExact(item) || PyUnicode_Check(item)) {
        const char *text = PyUnicode_AsUTF8AndSize(item, size);
        if (text) return text;
        PyErr_Clear();
        item = *encoded = PyUnicode_AsEncodedString(item, "utf-8", "surrogateescape");
    }
    if (!item || PyBytes_AsStringAndSize(item, &bytes, size) < 0) PyErr_Clear();
    return bytes;
}

static int store(Engine *engine, OrtValue *value, size_t index, const char *bytes, size_t size) {
    if (!engine->GetResizedStringTensorElementBuffer)
        return engine_check(engine, engine->FillStringTensorElement(value, bytes, index));
    char *buffer;
    OrtStatus *status = engine->GetResizedStringTensorElementBuffer(value, index, size, &buffer);
    if (!status) memcpy(buffer, bytes, size);
    return engine_check(engine, status);
}

/* Fill a tensor from a contiguous object array of its size. `*refused` becomes the position of the
 * first item that cannot go in, or -1; Python says why. */
int strings_fill(Engine *engine, OrtValue *value, PyArrayObject *array, Py_ssize_t *refused) {
    PyObject **items = PyArray_DATA(array);
    int result = 0;
    *refused = -1;
    for (Py_ssize_t index = 0, count = PyArray_SIZE(array); index < count; index++) {
        PyObject *item = Py_XNewRef(items[index]), *encoded = NULL;
        Py_ssize_t size;
        const char *bytes = item_bytes(item, &size, &encoded);
        /* Before API 15 the only way in is a C string, which ends at a NUL. */
        if (!bytes || (!engine->GetResizedStringTensorElementBuffer && memchr(bytes, 0, size)))
            *refused = index;
        else
            result = store(engine, value, index, bytes, size);
        Py_XDECREF(encoded);
        Py_XDECREF(item);
        if (result < 0 || *refused >= 0) break;
    }
    return result;
}

static int decode_all(Engine *engine, OrtValue *value, PyObject **items, size_t count) {
    size_t total;
    if (engine_check(engine, engine->GetStringTensorDataLength(value, &total)) < 0) return -1;
    size_t *starts = malloc((count + 1) * sizeof(size_t) + total);
    if (!starts) {
        PyErr_NoMemory();
        return -1;
    }
    char *text = (char *)(starts + count + 1);
    starts[count] = total;
    int result = engine_check(engine, engine->GetStringTensorContent(value, text, total, starts, count));
    for (size_t index = 0; result == 0 && index < count; index++) {
        Py_ssize_t size = starts[index + 1] - starts[index];
        items[index] = PyUnicode_DecodeUTF8(text + starts[index], size, "surrogateescape");
        if (!items[index]) result = -1;
    }
    free(starts);
    return result;
}

PyObject *strings_read(Engine *engine, OrtValue *value, const Layout *layout) {
    /* A new object array is zeroed, so its items can be set without releasing any. */
    PyArrayObject *array = (PyArrayObject *)PyArray_SimpleNew(layout->rank, layout->dims, NPY_OBJECT);
    size_t count = array ? PyArray_SIZE(array) : 0;
    if (count && decode_all(engine, value, PyArray_DATA(array), count) < 0) Py_CLEAR(array);
    return (PyObject *)array;
}

static PyObject *fill_strings(Engine *self, PyObject *args) {
    OrtValue *value;
    PyArrayObject *array;
    Py_ssize_t refused;
    if (!PyArg_ParseTuple(args, "O&O!", as_address, &value, &PyArray_Type, &array)) return NULL;
    if (PyArray_TYPE(array) != NPY_OBJECT || !PyArray_CHKFLAGS(array, NPY_ARRAY_CARRAY_RO))
        return PyErr_Format(PyExc_TypeError, "expected a contiguous object array");
    return strings_fill(self, value, array, &refused) < 0 ? NULL : PyLong_FromSsize_t(refused);
}

static PyObject *read_strings(Engine *self, PyObject *address) {
    OrtValue *value;
    Layout layout;
    if (!as_address(address, &value) || layout_read(self, value, &layout) < 0) return NULL;
    if (layout.element != ELEMENT_STRING) return PyErr_Format(PyExc_TypeError, "expected strings");
    return strings_read(self, value, &layout);
}

PyMethodDef string_methods[] = {
    {"fill_strings", (PyCFunction)fill_strings, METH_VARARGS, NULL},
    {"read_strings", (PyCFunction)read_strings, METH_O, NULL},
    {0},
};
