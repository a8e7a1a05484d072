/* Between numpy arrays and dense tensors. Only an exact fit is decided here; the policy for
 * everything else lives in Python. */
#include "native.h"

/* `dtype` and `dims` may be None. The caller keeps `dtype` alive. */
int declared_parse(Declared *declared, PyObject *dtype, int element, PyObject *dims) {
    *declared = (Declared){.element = element, .rank = -1};
    if (PyArray_DescrCheck(dtype)) declared->dtype = (PyArray_Descr *)dtype;
    if (dims == Py_None) return 0;
    Py_ssize_t rank = PyTuple_Size(dims);
    if (rank < 0) return -1;
    if (!(declared->dims = malloc((rank + 1) * sizeof(npy_intp)))) {
        PyErr_NoMemory();
        return -1;
    }
    for (declared->rank = 0; declared->rank < rank; declared->rank++) {
        npy_intp size = PyLong_AsSsize_t(PyTuple_GetItem(dims, declared->rank));
        if (size == -1 && PyErr_Occurred()) return -1;
        declared->dims[declared->rank] = size;
    }
    return 0;
}

void declared_clear(Declared *declared) { free(declared->dims); }

/* numpy reads any non-zero byte as True, but the engine computes with the byte itself. */
static bool bools_are_normal(PyArrayObject *array) {
    const uint8_t *bytes = PyArray_DATA(array);
    uint8_t seen = 0;
    for (size_t index = 0, count = array_bytes(array); index < count; index++) seen |= bytes[index];
    return seen <= 1;
}

/* Subclasses never fit: a masked array's buffer is not its value. */
bool array_fits(PyObject *object, const Declared *declared) {
    if (!declared->dtype || !PyArray_CheckExact(object)) return false;
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_CHKFLAGS(array, NPY_ARRAY_CARRAY_RO)) return false;
    PyArray_Descr *dtype = PyArray_DESCR(array);
    bool text = declared->element == ELEMENT_STRING && PyArray_TYPE(array) == NPY_UNICODE &&
                PyArray_ISNOTSWAPPED(array);
    if (!text && dtype != declared->dtype && !PyArray_EquivTypes(dtype, declared->dtype))
        return false;
    if (declared->rank >= 0 && declared->rank != PyArray_NDIM(array)) return false;
    for (int axis = 0; axis < declared->rank; axis++) {
        npy_intp size = declared->dims[axis];
        if (size >= 0 && size != PyArray_DIM(array, axis)) return false;
    }
    return declared->element != ELEMENT_BOOL || bools_are_normal(array);
}

/* Before API 24 the shape comes in an object of its own. */
static OrtStatus *layout_query_copied(Engine *engine, OrtValue *value, Layout *layout,
                                      size_t *rank) {
    void *info;
    OrtStatus *status = engine->GetTensorTypeAndShape(value, &info);
    if (status) return status;
    status = engine->GetTensorElementType(info, &layout->element);
    if (!status) status = engine->GetDimensionsCount(info, rank);
    if (!status && *rank <= NPY_MAXDIMS)
        status = engine->GetDimensions(info, layout->own_dims, *rank);
    engine->ReleaseTensorTypeAndShapeInfo(info);
    layout->dims = layout->own_dims;
    return status;
}

/* Needs no GIL. */
OrtStatus *layout_query(Engine *engine, OrtValue *value, Layout *layout) {
    int present = 0, dense = 0;
    size_t rank = 0;
    layout->element = 0;
    /* An empty optional says that it is a tensor, and crashes every other query. */
    OrtStatus *status = engine->HasValue(value, &present);
    if (!status && present) status = engine->IsTensor(value, &dense);
    if (status || !dense) return status;
    if (engine->GetTensorElementTypeAndShapeDataReference)
        status = engine->GetTensorElementTypeAndShapeDataReference(value, &layout->element,
                                                                   &layout->dims, &rank);
    else
        status = layout_query_copied(engine, value, layout, &rank);
    if (rank > NPY_MAXDIMS) layout->element = 0;
    layout->rank = (int)rank;
    return status;
}

/* An array over memory that `base` keeps alive. Takes over the reference to `base`. */
PyObject *array_over(PyArray_Descr *dtype, const Layout *layout, void *data, int flags,
                     PyObject *base) {
    Py_INCREF((PyObject *)dtype);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, layout->rank, layout->dims, NULL,
                                           data, flags, NULL);
    if (!array) Py_DECREF(base);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, base) < 0) Py_CLEAR(array);
    return array;
}

/* A copy that owes nothing to `value`. */
PyObject *array_from_value(Engine *engine, OrtValue *value, const Layout *layout,
                           PyArray_Descr *dtype) {
    if (layout->element == ELEMENT_STRING) return strings_read(engine, value, layout);
    void *data;
    if (engine_check(engine, engine->GetTensorMutableData(value, &data)) < 0) return NULL;
    Py_INCREF((PyObject *)dtype);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, layout->rank, layout->dims, NULL,
                                           NULL, 0, NULL);
    size_t bytes = array ? layout_bytes(layout, dtype) : 0;
    if (bytes) memcpy(PyArray_DATA((PyArrayObject *)array), data, bytes);
    return array;
}
