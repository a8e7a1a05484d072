/* Python numbers, strings and lists of them, as arrays.
 *
 * This only takes a short cut through the policy in values/: whatever that might refuse, or round
 * in another way, is declined here and left to it. No Python code runs while items are read. */
#include "native.h"

#include <float.h>
#include <math.h>

enum { MOST_RANK = 8, MOST_ITEMS = 1 << 20 };

#define EXACT_IN_A_DOUBLE (1LL << 53)

typedef struct {
    int type;    /* numpy's number */
    bool as_row; /* by the policy for rows, which takes more */
    int rank;
    npy_intp dims[MOST_RANK];
    npy_intp item_bytes;
    char *next;
} Filling;

/* -1 for anything else, subclasses included. */
static Py_ssize_t nested_length(PyObject *value) {
    if (PyList_CheckExact(value)) return PyList_Size(value);
    return PyTuple_CheckExact(value) ? PyTuple_Size(value) : -1;
}

/* A new reference; NULL, with no exception, if another thread has shortened the list. */
static PyObject *nested_item(PyObject *value, Py_ssize_t index) {
    if (PyTuple_CheckExact(value)) return Py_NewRef(PyTuple_GetItem(value, index));
#ifdef Py_GIL_DISABLED
    PyObject *item = PyList_GetItemRef(value, index);
#else
    PyObject *item = Py_XNewRef(PyList_GetItem(value, index));
#endif
    if (!item) PyErr_Clear();
    return item;
}

/* Records that come from a data frame hold numpy's numbers. */
static bool is_integer(const Filling *filling, PyObject *item) {
    if (PyLong_CheckExact(item) || PyBool_Check(item)) return true;
    return filling->as_row &&
           (Py_IS_TYPE(item, &PyLongArrType_Type) || Py_IS_TYPE(item, &PyIntArrType_Type));
}

static bool is_float(const Filling *filling, PyObject *item) {
    if (PyFloat_CheckExact(item)) return true;
    return filling->as_row &&
           (Py_IS_TYPE(item, &PyDoubleArrType_Type) || Py_IS_TYPE(item, &PyFloatArrType_Type));
}

static bool read_integer(const Filling *filling, PyObject *item, long long *number) {
    if (is_integer(filling, item)) {
        int overflow;
        *number = PyLong_AsLongLongAndOverflow(item, &overflow);
        return !overflow && !(*number == -1 && PyErr_Occurred());
    }
    if (!filling->as_row || !is_float(filling, item)) return false;
    double real = PyFloat_AsDouble(item);
    if (!(fabs(real) <= (double)EXACT_IN_A_DOUBLE) || PyErr_Occurred()) return false;
    *number = (long long)real;
    return (double)*number == real;
}

static bool narrow(double number, float *target) {
    if (fabs(number) > FLT_MAX && !isinf(number)) return false;
    *target = (float)number;
    return true;
}

static bool store_float(const Filling *filling, PyObject *item) {
    double number;
    long long whole;
    if (is_float(filling, item)) {
        number = PyFloat_AsDouble(item);
        if (number == -1 && PyErr_Occurred()) return false;
    } else if (item == Py_None && filling->as_row) {
        number = fabs(NAN);
    } else if (read_integer(filling, item, &whole) && -EXACT_IN_A_DOUBLE <= whole &&
               whole <= EXACT_IN_A_DOUBLE) {
        number = (double)whole;
    } else {
        return false;
    }
    if (filling->type == NPY_FLOAT) return narrow(number, (float *)filling->next);
    *(double *)filling->next = number;
    return true;
}

static bool store_integer(const Filling *filling, PyObject *item) {
    long long number;
    if (!read_integer(filling, item, &number)) return false;
    bool is_signed = PyTypeNum_ISSIGNED(filling->type);
    int bits = filling->type == NPY_BOOL ? 1 : 8 * (int)filling->item_bytes - is_signed;
    long long highest = bits < 63 ? (1LL << bits) - 1 : INT64_MAX;
    if (number > highest || number < (is_signed ? -highest - 1 : 0)) return false;
    switch (filling->item_bytes) {
    case 1: *(uint8_t *)filling->next = (uint8_t)number; break;
    case 2: *(uint16_t *)filling->next = (uint16_t)number; break;
    case 4: *(uint32_t *)filling->next = (uint32_t)number; break;
    default: *(uint64_t *)filling->next = (uint64_t)number;
    }
    return true;
}

/* A new object array is zeroed, so its items can be set without releasing any. */
static bool store_string(const Filling *filling, PyObject *item) {
    PyObject **target = (PyObject **)filling->next;
    if (PyUnicode_CheckExact(item) || PyBytes_CheckExact(item)) *target = Py_NewRef(item);
    else if (item == Py_None && filling->as_row) *target = PyUnicode_FromStringAndSize("", 0);
    return *target != NULL;
}

static bool store(Filling *filling, PyObject *item) {
    bool stored = filling->type == NPY_OBJECT        ? store_string(filling, item)
                  : PyTypeNum_ISFLOAT(filling->type) ? store_float(filling, item)
                                                     : store_integer(filling, item);
    filling->next += filling->item_bytes;
    return stored;
}

static bool fill(Filling *filling, PyObject *value, int axis) {
    if (axis == filling->rank) return store(filling, value);
    if (nested_length(value) != filling->dims[axis]) return false;
    for (Py_ssize_t index = 0; index < filling->dims[axis]; index++) {
        PyObject *item = nested_item(value, index);
        bool filled = item && fill(filling, item, axis + 1);
        Py_XDECREF(item);
        if (!filled) return false;
    }
    return true;
}

/* Appends the lengths of the first list at each depth. */
static bool measure(Filling *filling, PyObject *value, Py_ssize_t room) {
    Py_ssize_t length = nested_length(value);
    if (length < 0) return true;
    if (!length || length > room || filling->rank == MOST_RANK) return false;
    filling->dims[filling->rank++] = length;
    PyObject *first = nested_item(value, 0);
    bool measured = first && measure(filling, first, room / length);
    Py_XDECREF(first);
    return measured;
}

static bool suits(const Declared *declared, int rank, const npy_intp *dims) {
    if (declared->rank >= 0 && declared->rank != rank) return false;
    for (int axis = 0; axis < declared->rank; axis++)
        if (declared->dims[axis] >= 0 && declared->dims[axis] != dims[axis]) return false;
    return true;
}

static bool is_literal(const Filling *filling, PyObject *value) {
    return is_float(filling, value) || is_integer(filling, value) || PyUnicode_CheckExact(value) ||
           PyBytes_CheckExact(value) || value == Py_None || nested_length(value) >= 0;
}

/* With `as_row`, the array gets a first axis of one, and a lone value gets all the axes. */
static PyObject *convert(PyObject *value, const Declared *declared, bool as_row) {
    if (!declared->dtype) return NULL;
    Filling filling = {.type = declared->dtype->type_num, .as_row = as_row, .rank = as_row};
    if (!is_literal(&filling, value)) return NULL;
    int type = filling.type;
    if (type != NPY_FLOAT && type != NPY_DOUBLE && type != NPY_OBJECT && type != NPY_BOOL &&
        !PyTypeNum_ISINTEGER(type))
        return NULL;
    for (int axis = 0; axis < MOST_RANK; axis++) filling.dims[axis] = 1;
    if (!measure(&filling, value, MOST_ITEMS)) return NULL;
    int rank = as_row && filling.rank == 1 && declared->rank > 0 ? declared->rank : filling.rank;
    if (rank > MOST_RANK || !suits(declared, rank, filling.dims)) return NULL;

    Py_INCREF((PyObject *)declared->dtype);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, declared->dtype, rank, filling.dims, NULL,
                                           NULL, 0, NULL);
    if (!array) return NULL;
    filling.next = PyArray_DATA((PyArrayObject *)array);
    filling.item_bytes = PyArray_ITEMSIZE((PyArrayObject *)array);
    if (!fill(&filling, value, as_row)) Py_CLEAR(array);
    return array;
}

PyObject *array_from_literal(PyObject *value, const Declared *declared) {
    return convert(value, declared, false);
}

static bool narrow_all(const double *numbers, npy_intp count, float *targets) {
    for (npy_intp index = 0; index < count; index++)
        if (!narrow(numbers[index], targets + index)) return false;
    return true;
}

/* A copy, with a first axis of one, of an array of the declared numbers, or of doubles. */
static PyObject *copy_as_row(PyArrayObject *array, const Declared *declared) {
    PyArray_Descr *dtype = declared->dtype;
    npy_intp dims[MOST_RANK] = {1};
    int rank = PyArray_NDIM(array) + 1;
    bool same = PyArray_DESCR(array) == dtype && PyArray_ISNUMBER(array) && !PyArray_ISBOOL(array);
    bool wider = PyArray_TYPE(array) == NPY_DOUBLE && dtype->type_num == NPY_FLOAT;
    if (!(same || wider) || !PyArray_ISCARRAY_RO(array) || rank > MOST_RANK) return NULL;
    for (int axis = 1; axis < rank; axis++) dims[axis] = PyArray_DIM(array, axis - 1);
    if (!suits(declared, rank, dims)) return NULL;
    Py_INCREF((PyObject *)dtype);
    PyObject *copy = PyArray_NewFromDescr(&PyArray_Type, dtype, rank, dims, NULL, NULL, 0, NULL);
    if (!copy) return NULL;
    void *data = PyArray_DATA((PyArrayObject *)copy);
    if (same) memcpy(data, PyArray_DATA(array), array_bytes(array));
    else if (!narrow_all(PyArray_DATA(array), PyArray_SIZE(array), data)) Py_CLEAR(copy);
    return copy;
}

static PyObject *row_from(PyObject *value, PyObject *dtype, PyObject *dims) {
    if (!PyArray_DescrCheck(dtype)) return NULL;
    npy_intp sizes[MOST_RANK];
    Declared declared = {.dtype = (PyArray_Descr *)dtype, .rank = -1, .dims = sizes};
    if (dims != Py_None) {
        Py_ssize_t rank = PyTuple_Size(dims);
        if (rank < 0 || rank > MOST_RANK) return NULL;
        for (declared.rank = 0; declared.rank < rank; declared.rank++) {
            sizes[declared.rank] = PyLong_AsSsize_t(PyTuple_GetItem(dims, declared.rank));
            if (sizes[declared.rank] == -1 && PyErr_Occurred()) return NULL;
        }
    }
    if (PyArray_CheckExact(value)) return copy_as_row((PyArrayObject *)value, &declared);
    return convert(value, &declared, true);
}

static int read_field(PyObject *arrays, PyObject *record, PyObject *field, PyObject *otherwise) {
    if (!PyTuple_Check(field) || PyTuple_Size(field) != 4) {
        PyErr_SetString(PyExc_TypeError, "expected (name, pick, dtype, dims)");
        return -1;
    }
    PyObject *name = PyTuple_GetItem(field, 0);
    PyObject *value = PyObject_CallFunctionObjArgs(PyTuple_GetItem(field, 1), record, NULL);
    if (!value) return -1;
    PyObject *array = row_from(value, PyTuple_GetItem(field, 2), PyTuple_GetItem(field, 3));
    if (!array && !PyErr_Occurred())
        array = PyObject_CallFunctionObjArgs(otherwise, name, value, NULL);
    int result = array ? PyDict_SetItem(arrays, name, array) : -1;
    Py_XDECREF(array);
    Py_DECREF(value);
    return result;
}

/* read_row(record, fields, otherwise) -> dict. twin/plan.py describes it. */
static PyObject *read_row(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 3 || !PyTuple_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "expected a record, a tuple of fields and a function");
    PyObject *arrays = PyDict_New();
    for (Py_ssize_t index = 0; arrays && index < PyTuple_Size(args[1]); index++)
        if (read_field(arrays, args[0], PyTuple_GetItem(args[1], index), args[2]) < 0)
            Py_CLEAR(arrays);
    return arrays;
}

PyMethodDef literal_functions[] = {
    {"read_row", (PyCFunction)(void (*)(void))read_row, METH_FASTCALL, NULL},
    {0},
};
