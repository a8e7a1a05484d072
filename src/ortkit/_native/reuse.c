/* Small outputs that keep their tensor from call to call, which spares the engine allocating them.
 *
 * That is a guess, made only while the inputs keep their shapes and the model declares that the
 * output's shape follows from theirs. A wrong guess must never show: if the engine refuses such a
 * tensor, or leaves it unwritten, the call runs again without, and the lane stops guessing. */
#include "plan.h"

enum { ALIGNMENT = 64 }; /* the engine's own, so that kernels take the same paths */

static const unsigned char UNWRITTEN[8] = {0xA5, 0x5A, 0xC3, 0x7F, 0x96, 0x69, 0xF7, 0xFF};

static size_t marked_bytes(const Slot *slot) {
    return slot->kept_bytes < sizeof UNWRITTEN ? slot->kept_bytes : sizeof UNWRITTEN;
}

/* After an output was copied into `array`: have a tensor like it ready for the next call. */
int reuse_prepare(Plan *plan, Lane *lane, Py_ssize_t index, PyArrayObject *array) {
    const Port *port = &plan->outputs[index];
    Slot *slot = &lane->output_slots[index];
    size_t bytes = array_bytes(array);
    if (!(port->traits & PORT_STEADY) || lane->reshaped || lane->guessed_wrong || !bytes ||
        bytes > STAGED_BYTES || PyArray_NDIM(array) > CACHED_RANK)
        return 0;
    slot->kept_bytes = 0;
    char *data = slot_staging(slot, ALIGNMENT + bytes + sizeof UNWRITTEN);
    if (!data) return -1;
    data += -(uintptr_t)data % ALIGNMENT;
    if (slot_point(plan->engine, slot, port->declared.element, array, data) < 0) return -1;
    slot->kept_bytes = bytes;
    return 0;
}

/* Hand the engine the tensors that are ready. False if there is none. */
bool reuse_offer(Plan *plan, Lane *lane) {
    bool any = false;
    for (Py_ssize_t index = 0; !lane->reshaped && index < plan->output_count; index++) {
        Slot *slot = &lane->output_slots[index];
        if (!slot->kept_bytes) continue;
        memcpy(slot->data, UNWRITTEN, sizeof UNWRITTEN); /* the padding takes any excess */
        lane->outputs[index] = slot->tensor;
        any = slot->offered = true;
    }
    return any;
}

bool reuse_was_written(Plan *plan, Lane *lane) {
    for (Py_ssize_t index = 0; index < plan->output_count; index++) {
        const Slot *slot = &lane->output_slots[index];
        if (slot->offered && *(unsigned char *)slot->data == UNWRITTEN[0] &&
            memcmp(slot->data, UNWRITTEN, marked_bytes(slot)) == 0)
            return false;
    }
    return true;
}

/* Take back the offer, and drop what the engine made beside it. */
void reuse_withdraw(Plan *plan, Lane *lane) {
    for (Py_ssize_t index = 0; index < plan->output_count; index++) {
        Slot *slot = &lane->output_slots[index];
        if (slot->owned) plan->engine->ReleaseValue(slot->owned);
        lane->outputs[index] = slot->owned = NULL;
        slot->kept_bytes = 0;
        slot->offered = false;
    }
}
