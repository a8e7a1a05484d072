/* The scratch space of one call, kept for the next. */
#include "plan.h"

static Lane *lane_new(Plan *plan) {
    size_t inputs = plan->input_count, ports = inputs + plan->output_count;
    Lane *lane = calloc(1, sizeof(Lane) + ports * sizeof(Slot) + (ports + inputs) * sizeof(void *));
    if (!lane) return (Lane *)PyErr_NoMemory();
    lane->input_slots = (Slot *)(lane + 1);
    lane->output_slots = lane->input_slots + inputs;
    lane->inputs = (OrtValue **)(lane->input_slots + ports);
    lane->outputs = lane->inputs + inputs;
    lane->names = (const char **)(lane->inputs + ports);
    return lane;
}

Lane *lane_take(Plan *plan) {
    LOCK();
    Lane *lane = plan->idle;
    if (lane) plan->idle = lane->next;
    UNLOCK();
    if (!lane && !(lane = lane_new(plan))) return NULL;
    /* Options of its own let this call be stopped alone. */
    if (!lane->run_options &&
        engine_check(plan->engine, plan->engine->CreateRunOptions(&lane->run_options)) < 0) {
        lane_free(plan, lane);
        return NULL;
    }
    return lane;
}

void lane_return(Plan *plan, Lane *lane) {
    for (Py_ssize_t index = 0; index < plan->input_count + plan->output_count; index++) {
        Slot *slot = &lane->input_slots[index];
        if (slot->owned) plan->engine->ReleaseValue(slot->owned);
        if (slot->counted) counter_drop(slot->counted);
        slot->owned = NULL;
        slot->counted = NULL;
        slot->borrowed_bytes = 0;
        Py_CLEAR(slot->held);
    }
    memset(lane->outputs, 0, plan->output_count * sizeof(OrtValue *));
    lane->fed = 0;
    LOCK();
    lane->next = plan->idle;
    plan->idle = lane;
    UNLOCK();
}

void lane_free(Plan *plan, Lane *lane) {
    for (Py_ssize_t index = 0; index < plan->input_count + plan->output_count; index++) {
        Slot *slot = &lane->input_slots[index];
        if (slot->tensor) plan->engine->ReleaseValue(slot->tensor);
        free(slot->staging);
    }
    if (lane->run_options) plan->engine->ReleaseRunOptions(lane->run_options);
    free(lane);
}

/* A reference does not pin an array's memory: Python code that ran since the array was marshalled
 * may have resized it, or set its state. */
const Port *lane_find_moved(Plan *plan, Lane *lane) {
    Py_ssize_t inputs = plan->input_count;
    for (Py_ssize_t index = 0; index < inputs + plan->output_count; index++) {
        Slot *slot = &lane->input_slots[index];
        PyArrayObject *array = (PyArrayObject *)slot->held;
        if (slot->borrowed_bytes &&
            (PyArray_DATA(array) != slot->data || array_bytes(array) != slot->borrowed_bytes))
            return index < inputs ? &plan->inputs[index] : &plan->outputs[index - inputs];
    }
    return NULL;
}

void *slot_staging(Slot *slot, size_t bytes) {
    if (!slot->staging || bytes > slot->staging_bytes) {
        free(slot->staging);
        slot->staging_bytes = bytes;
        if (!(slot->staging = malloc(bytes + 1))) return PyErr_NoMemory();
    }
    return slot->staging;
}

/* Make `slot->tensor` a tensor over `data`, shaped like `array`. */
int slot_point(Engine *engine, Slot *slot, int element, PyArrayObject *array, void *data) {
    if (slot->tensor && slot->data == data && slot_has_shape(slot, array)) return 0;
    if (slot->tensor) engine->ReleaseValue(slot->tensor);
    slot->tensor = NULL;
    slot->data = data;
    slot->bytes = array_bytes(array);
    slot->rank = PyArray_NDIM(array);
    for (int axis = 0; axis < slot->rank && axis < CACHED_RANK; axis++)
        slot->dims[axis] = PyArray_DIM(array, axis);
    return engine_check(engine, engine->CreateTensorWithDataAsOrtValue(
                                    engine->cpu_memory, data, slot->bytes, PyArray_DIMS(array),
                                    slot->rank, element, &slot->tensor));
}
