/* What goes into Run and what comes out. Anything but an exact fit or a plain literal is handed to
 * a method of the Plan's Python subclass. */
#include "plan.h"

/* Below this size, copying an output is cheaper than lending it. */
enum { COPIED_BYTES = 16384 };

int refuse_changed(const Port *port) {
    PyObject *errors = PyImport_ImportModule("ortkit.errors");
    PyObject *type = errors ? PyObject_GetAttrString(errors, "InputError") : NULL;
    if (type) PyErr_Format(type, "The array for %R changed during the call.", port->name);
    Py_XDECREF(type);
    Py_XDECREF(errors);
    return -1;
}

static OrtValue *hold_handle(Slot *slot) {
    if (counter_acquire((Counter *)slot->held) < 0) return NULL;
    slot->counted = (Counter *)slot->held;
    return slot->counted->address;
}

static OrtValue *pack_strings(Plan *plan, Slot *slot, Py_ssize_t index) {
    Engine *engine = plan->engine;
    PyArrayObject *array = (PyArrayObject *)slot->held;
    Py_ssize_t refused;
    OrtStatus *status = engine->CreateTensorAsOrtValue(
        engine->allocator, PyArray_DIMS(array), PyArray_NDIM(array), ELEMENT_STRING, &slot->owned);
    if (engine_check(engine, status) < 0 || strings_fill(engine, slot->owned, array, &refused) < 0)
        return NULL;
    if (refused < 0) return slot->owned;
    Py_XDECREF(
        PyObject_CallMethod((PyObject *)plan, "_refuse_string", "nOn", index, array, refused));
    return NULL;
}

static OrtValue *wrap_numbers(Engine *engine, Slot *slot, int element) {
    PyArrayObject *array = (PyArrayObject *)slot->held;
    size_t bytes = array_bytes(array);
    void *data = PyArray_DATA(array);
    if (bytes <= STAGED_BYTES) {
        void *staging = slot_staging(slot, bytes);
        if (!staging) return NULL;
        data = memcpy(staging, data, bytes);
    } else {
        slot->borrowed_bytes = bytes;
    }
    return slot_point(engine, slot, element, array, data) < 0 ? NULL : slot->tensor;
}

static int add_input(Lane *lane, const Port *port, OrtValue *value) {
    lane->names[lane->fed] = port->c_name;
    lane->inputs[lane->fed++] = value;
    return 0;
}

/* `_convert` returns an array that fits, a Handle to a value, or None for an absent optional. */
Py_NO_INLINE static int feed_any(Plan *plan, Lane *lane, Py_ssize_t index, PyObject *value) {
    const Port *port = &plan->inputs[index];
    Slot *slot = &lane->input_slots[index];
    bool fits = array_fits(value, &port->declared);
    if (fits) {
        slot->held = Py_NewRef(value);
    } else {
        if (port->traits & PORT_CONVERTS) slot->held = array_from_literal(value, &port->declared);
        if (!slot->held && !PyErr_Occurred())
            slot->held = PyObject_CallMethod((PyObject *)plan, "_convert", "nO", index, value);
        if (!slot->held) return -1;
        if (slot->held == Py_None) return 0;
        fits = array_fits(slot->held, &port->declared);
    }

    OrtValue *fed = NULL;
    if (fits && port->declared.element == ELEMENT_STRING) fed = pack_strings(plan, slot, index);
    else if (fits) fed = wrap_numbers(plan->engine, slot, port->declared.element);
    else if (PyObject_TypeCheck(slot->held, counter_type)) fed = hold_handle(slot);
    else refuse_changed(port);
    return fed ? add_input(lane, port, fed) : -1;
}

/* An array like the one last staged fits as that did. Only bools have their values checked. */
static bool is_like_staged(const Slot *slot, const Declared *declared, PyObject *value) {
    PyArrayObject *array = (PyArrayObject *)value;
    return slot->tensor && slot->data == slot->staging && PyArray_CheckExact(value) &&
           PyArray_DESCR(array) == declared->dtype && declared->element != ELEMENT_BOOL &&
           PyArray_CHKFLAGS(array, NPY_ARRAY_CARRAY_RO) && slot_has_shape(slot, array);
}

int marshal_input(Plan *plan, Lane *lane, Py_ssize_t index, PyObject *value) {
    const Port *port = &plan->inputs[index];
    Slot *slot = &lane->input_slots[index];
    if (!is_like_staged(slot, &port->declared, value)) return feed_any(plan, lane, index, value);
    memcpy(slot->staging, PyArray_DATA((PyArrayObject *)value), slot->bytes);
    return add_input(lane, port, slot->tensor);
}

static bool overlaps(PyObject *object, const void *data, size_t bytes) {
    uintptr_t start = (uintptr_t)PyArray_DATA((PyArrayObject *)object);
    return start < (uintptr_t)data + bytes &&
           (uintptr_t)data < start + array_bytes((PyArrayObject *)object);
}

/* Whether the engine can write straight into these buffers. It reads inputs while it writes
 * outputs, so no buffer may share memory with another or with an argument. */
bool targets_fit(Plan *plan, PyObject *targets, PyObject *arguments) {
    if (PyTuple_Size(targets) != plan->output_count) return false;
    for (Py_ssize_t index = 0; index < plan->output_count; index++) {
        PyObject *target = PyTuple_GetItem(targets, index);
        const Port *port = &plan->outputs[index];
        if (!(port->traits & PORT_WRITABLE) || !array_fits(target, &port->declared)) return false;
        PyArrayObject *array = (PyArrayObject *)target;
        if (!PyArray_ISWRITEABLE(array)) return false;
        size_t bytes = array_bytes(array);
        for (Py_ssize_t other = 0; other < index; other++)
            if (overlaps(PyTuple_GetItem(targets, other), PyArray_DATA(array), bytes)) return false;
        for (Py_ssize_t other = 0; other < plan->input_count; other++) {
            PyObject *argument = PyTuple_GetItem(arguments, other);
            if (!array_fits(argument, &plan->inputs[other].declared) ||
                overlaps(argument, PyArray_DATA(array), bytes))
                return false;
        }
    }
    return true;
}

/* Converting the inputs ran Python code after the buffers were checked. */
static bool still_writable(PyObject *target, PyArray_Descr *dtype) {
    PyArrayObject *array = (PyArrayObject *)target;
    return dtype && PyArray_Check(target) && PyArray_CHKFLAGS(array, NPY_ARRAY_CARRAY) &&
           (PyArray_DESCR(array) == dtype || PyArray_EquivTypes(PyArray_DESCR(array), dtype));
}

/* `target` is an array that was found fit, or a Handle to a value. */
int marshal_target(Plan *plan, Lane *lane, Py_ssize_t index, PyObject *target) {
    Slot *slot = &lane->output_slots[index];
    const Port *port = &plan->outputs[index];
    slot->held = Py_NewRef(target);
    if (still_writable(target, port->declared.dtype)) {
        PyArrayObject *array = (PyArrayObject *)target;
        slot->borrowed_bytes = array_bytes(array);
        if (slot_point(plan->engine, slot, port->declared.element, array, PyArray_DATA(array)) == 0)
            lane->outputs[index] = slot->tensor;
    } else if (PyObject_TypeCheck(target, counter_type)) {
        lane->outputs[index] = hold_handle(slot);
    } else {
        refuse_changed(port);
    }
    return lane->outputs[index] ? 0 : -1;
}

static void release_lent_value(PyObject *capsule) {
    void (*release)(OrtValue *) = PyCapsule_GetContext(capsule);
    release(PyCapsule_GetPointer(capsule, NULL));
}

/* An output must be the caller's own, whatever the engine did to save a copy. */
static bool shares_memory(Plan *plan, Lane *lane, const void *data, size_t bytes) {
    for (Py_ssize_t index = 0; index < plan->input_count + plan->output_count; index++) {
        PyObject *held = lane->input_slots[index].held;
        if (held && PyArray_Check(held) && overlaps(held, data, bytes)) return true;
    }
    return false;
}

/* The array takes over the value, and releases it when it goes. */
static PyObject *lend(Engine *engine, Slot *slot, PyArray_Descr *dtype, Layout *layout,
                      void *data) {
    PyObject *owner = PyCapsule_New(slot->owned, NULL, release_lent_value);
    if (!owner) return NULL;
    PyCapsule_SetContext(owner, (void *)engine->ReleaseValue);
    slot->owned = NULL;
    slot->held = array_over(dtype, layout, data, NPY_ARRAY_CARRAY, owner);
    return Py_XNewRef(slot->held);
}

static PyObject *zip_row(PyObject *columns, const float *scores) {
    PyObject *row = PyDict_Copy(columns), *label, *column; /* a copy has its keys laid out */
    for (Py_ssize_t position = 0; row && PyDict_Next(columns, &position, &label, &column);) {
        PyObject *score = PyFloat_FromDouble(scores[PyLong_AsSsize_t(column)]);
        if (!score || PyDict_SetItem(row, label, score) < 0) Py_CLEAR(row);
        Py_XDECREF(score);
    }
    return row;
}

static PyObject *zip_rows(Plan *plan, const Port *port, OrtValue *value, const Layout *layout) {
    Engine *engine = plan->engine;
    npy_intp width = port->declared.dims[1];
    if (layout->rank != 2 || layout->dims[1] != width) {
        PyObject *scores = array_from_value(engine, value, layout, port->declared.dtype);
        if (!scores) return NULL;
        return PyObject_CallMethod((PyObject *)plan, "_zip", "ON", port->name, scores);
    }
    void *data;
    if (engine_check(engine, engine->GetTensorMutableData(value, &data)) < 0) return NULL;
    PyObject *rows = PyList_New(layout->dims[0]);
    for (npy_intp index = 0; rows && index < layout->dims[0]; index++) {
        PyObject *row = zip_row(port->columns, (const float *)data + index * width);
        if (!row || PyList_SetItem(rows, index, row) < 0) Py_CLEAR(rows);
    }
    return rows;
}

PyObject *unmarshal_output(Plan *plan, Lane *lane, Py_ssize_t index) {
    Engine *engine = plan->engine;
    const Port *port = &plan->outputs[index];
    PyArray_Descr *dtype = port->declared.dtype;
    Slot *slot = &lane->output_slots[index];
    if (slot->held) return Py_NewRef(slot->held);

    Layout layout;
    if (dtype && layout_read(engine, slot->owned, &layout) < 0) return NULL;
    if (!dtype || layout.element != port->declared.element)
        return PyObject_CallMethod((PyObject *)plan, "_unpack", "nN", index,
                                   PyLong_FromVoidPtr(slot->owned));

    if (port->columns) return zip_rows(plan, port, slot->owned, &layout);

    size_t bytes = layout_bytes(&layout, dtype);
    if (bytes > COPIED_BYTES && port->traits & PORT_LENDABLE) {
        void *data;
        if (engine_check(engine, engine->GetTensorMutableData(slot->owned, &data)) < 0) return NULL;
        if (!shares_memory(plan, lane, data, bytes))
            return lend(engine, slot, dtype, &layout, data);
    }
    PyObject *copy = array_from_value(engine, slot->owned, &layout, dtype);
    /* At once, so that the next output's array finds these blocks in malloc's per-thread cache. */
    engine->ReleaseValue(slot->owned);
    slot->owned = NULL;
    return copy;
}
