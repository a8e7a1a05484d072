/* A Plan is a session with a fixed list of inputs and outputs, prepared for repeated calls.
 * plan.c holds the type, lane.c the scratch space of a call, marshal.c what goes in and out. */
#pragma once
#include "native.h"

/* Up to this size, a copy into a tensor that is kept costs less than making a new tensor. */
enum { STAGED_BYTES = 4096, CACHED_RANK = 8 };

/* What Python knows about an input or output. */
enum {
    PORT_WRITABLE = 1, /* the engine can write it into a buffer that it is given */
    PORT_LENDABLE = 2, /* its memory may go to the caller without a copy */
    PORT_CONVERTS = 4, /* the input takes Python's numbers, strings and lists */
};

typedef struct {
    PyObject *name;
    const char *c_name;
    Declared declared;
    int traits;
    PyObject *columns; /* of scores that stand for a ZipMap: {label: column}; else NULL */
} Port;

/* One input or output of a call. */
typedef struct Slot {
    /* Kept between calls. A tensor only points at its memory, so it serves again whenever the
     * address and the shape are the same. */
    OrtValue *tensor;
    void *data;
    size_t bytes;
    int rank;
    npy_intp dims[CACHED_RANK];
    void *staging;
    size_t staging_bytes;
    /* Held for one call. */
    PyObject *held;
    Counter *counted;
    OrtValue *owned;
    size_t borrowed_bytes; /* of the array `held`, if `tensor` points into it */
} Slot;

/* Each call in flight has a lane to itself; afterwards the lane waits for the next. */
typedef struct Lane {
    struct Lane *next;
    void *run_options;
    size_t fed;
    const char **names; /* of the inputs fed */
    OrtValue **inputs, **outputs;
    Slot *input_slots, *output_slots;
} Lane;

typedef struct {
    PyObject_HEAD
    Engine *engine;
    Counter *session;
    PyObject *descriptions; /* owns the names and dtypes that the ports point to */
    Py_ssize_t input_count, required_count, output_count; /* required inputs come first */
    int vetted; /* Python sees the inputs before each run */
    Port *inputs, *outputs;
    const char **output_names;
    Lane *idle;
} Plan;

Lane *lane_take(Plan *plan);
void lane_return(Plan *plan, Lane *lane);
void lane_free(Plan *plan, Lane *lane);
int slot_point(Engine *engine, Slot *slot, int element, PyArrayObject *array, void *data);
void *slot_staging(Slot *slot, size_t bytes);
const Port *lane_find_moved(Plan *plan, Lane *lane);

static inline bool slot_has_shape(const Slot *slot, PyArrayObject *array) {
    if (slot->rank != PyArray_NDIM(array) || slot->rank > CACHED_RANK) return false;
    for (int axis = 0; axis < slot->rank; axis++)
        if (slot->dims[axis] != PyArray_DIM(array, axis)) return false;
    return true;
}

int refuse_changed(const Port *port);
int marshal_input(Plan *plan, Lane *lane, Py_ssize_t index, PyObject *value);
bool targets_fit(Plan *plan, PyObject *targets, PyObject *arguments);
int marshal_target(Plan *plan, Lane *lane, Py_ssize_t index, PyObject *target);
PyObject *unmarshal_output(Plan *plan, Lane *lane, Py_ssize_t index);
