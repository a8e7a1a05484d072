/* Between object arrays of str or bytes, and string tensors. */
#include "native.h"

/* Whether the exception only said that a str is not UTF-8. If so, it is cleared. */
static bool clear_encoding_error(void) {
    if (!PyErr_ExceptionMatches(PyExc_UnicodeEncodeError)) return false;
    PyErr_Clear();
    return true;
}

/* An item's bytes; or NULL, with no exception if it just has none. `*encoded` is set when they had
 * to be made. */
static const char *item_bytes(PyObject *item, Py_ssize_t *size, PyObject **encoded) {
    char *bytes = NULL;
    if (!item) return NULL;
    if (PyUnicode_CheckExact(item) || PyUnicode_Check(item)) {
        const char *text = PyUnicode_AsUTF8AndSize(item, size);
        if (text || !clear_encoding_error()) return text;
        item = *encoded = PyUnicode_AsEncodedString(item, "utf-8", "surrogateescape");
        if (!item) clear_encoding_error();
    }
    if (item && PyBytes_Check(item)) PyBytes_AsStringAndSize(item, &bytes, size);
    return bytes;
}

/* Before API 15 the only way in is a C string, which ends at a NUL. */
static bool would_be_cut(Engine *engine, const char *bytes, size_t size) {
    return !engine->GetResizedStringTensorElementBuffer && memchr(bytes, 0, size);
}

static int store(Engine *engine, OrtValue *value, size_t index, const char *bytes, size_t size) {
    if (!engine->GetResizedStringTensorElementBuffer)
        return engine_check(engine, engine->FillStringTensorElement(value, bytes, index));
    char *buffer;
    OrtStatus *status = engine->GetResizedStringTensorElementBuffer(value, index, size, &buffer);
    if (!status) memcpy(buffer, bytes, size);
    return engine_check(engine, status);
}

/* UTF-8 with surrogate escapes, as Python writes it. Returns the size, or -1 if there is none. */
static Py_ssize_t encode_points(const uint32_t *points, size_t count, char *bytes) {
    /* First as if it were ASCII, without a branch: lengths vary, and defeat prediction. */
    uint32_t all = 0;
    size_t length = 0;
    for (size_t index = 0; index < count; index++) {
        all |= points[index];
        bytes[index] = (char)points[index];
        length = points[index] ? index + 1 : length; /* numpy pads with NULs */
    }
    bytes[count] = 0;
    if (all < 0x80) return length;

    char *end = bytes;
    for (size_t index = 0; index < length; index++) {
        uint32_t point = points[index];
        if (point < 0x80 || (point >= 0xDC80 && point <= 0xDCFF)) {
            *end++ = (char)(point & 0xFF);
            continue;
        }
        if (point > 0x10FFFF || (point >= 0xD800 && point <= 0xDFFF)) return -1;
        int tail = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
        *end++ = (char)((0xFF80 >> tail & 0xFF) | point >> 6 * tail);
        while (tail--) *end++ = (char)(0x80 | (point >> 6 * tail & 0x3F));
    }
    *end = 0;
    return end - bytes;
}

/* Making a str of each item first would double the time of a call. */
static int fill_from_points(Engine *engine, OrtValue *value, PyArrayObject *array,
                            Py_ssize_t *refused) {
    size_t width = PyArray_ITEMSIZE(array) / sizeof(uint32_t);
    const uint32_t *points = PyArray_DATA(array);
    char *bytes = malloc(4 * width + 1);
    if (!bytes) {
        PyErr_NoMemory();
        return -1;
    }
    int result = 0;
    for (Py_ssize_t index = 0, count = PyArray_SIZE(array); index < count; index++) {
        Py_ssize_t size = encode_points(points + index * width, width, bytes);
        if (size < 0 || would_be_cut(engine, bytes, size)) *refused = index;
        else result = store(engine, value, index, bytes, size);
        if (result < 0 || *refused >= 0) break;
    }
    free(bytes);
    return result;
}

/* Fill a tensor from a contiguous object or native `U` array of its size.
 * `*refused` becomes the position of the first item that cannot go in, or -1; Python says why. */
int strings_fill(Engine *engine, OrtValue *value, PyArrayObject *array, Py_ssize_t *refused) {
    PyObject **items = PyArray_DATA(array);
    int result = 0;
    *refused = -1;
    if (PyArray_TYPE(array) == NPY_UNICODE) return fill_from_points(engine, value, array, refused);
    for (Py_ssize_t index = 0, count = PyArray_SIZE(array); index < count; index++) {
        /* A failed encoding allocates an exception, which can start a finalizer. */
        if (PyArray_DATA(array) != items || PyArray_TYPE(array) != NPY_OBJECT ||
            array_bytes(array) != count * sizeof *items) {
            PyErr_SetString(PyExc_RuntimeError, "the array of strings changed during the call");
            return -1;
        }
        PyObject *item = Py_XNewRef(items[index]), *encoded = NULL;
        Py_ssize_t size;
        const char *bytes = item_bytes(item, &size, &encoded);
        if (!bytes && PyErr_Occurred())
            result = -1;
        else if (!bytes || would_be_cut(engine, bytes, size))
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
    int result =
        engine_check(engine, engine->GetStringTensorContent(value, text, total, starts, count));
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
    PyArrayObject *array =
        (PyArrayObject *)PyArray_SimpleNew(layout->rank, layout->dims, NPY_OBJECT);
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
