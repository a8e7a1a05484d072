/* Call a kernel that is machine code, on the engine's own buffers. */
#include "kernel.h"

enum { MOST_NATIVE_PORTS = 64 };

/* False if an input lacks the axis that a size is tied to. */
static bool fill_shape(int64_t *shape, const Declared *declared, int64_t **inputs) {
    shape[0] = 1;
    shape[1] = declared->rank;
    for (int axis = 0; axis < declared->rank; axis++) {
        npy_intp size = declared->dims[axis];
        if (is_tied(size)) {
            const int64_t *input = inputs[tied_input(size)];
            if (tied_axis(size) >= input[1]) return false;
            size = input[2 + tied_axis(size)];
        }
        shape[0] = (uint64_t)shape[0] * (shape[2 + axis] = size); /* the engine refuses overflow */
    }
    return true;
}

OrtStatus *kernel_compute_natively(Kernel *kernel, void *context) {
    Engine *engine = kernel->engine;
    void *data[MOST_NATIVE_PORTS];
    int64_t rows[MOST_NATIVE_PORTS][2 + NPY_MAXDIMS], *shapes[MOST_NATIVE_PORTS];
    OrtStatus *status = NULL;
    OrtValue *value;
    Py_ssize_t port = 0;
    for (Layout layout; !status && port < kernel->input_count; port++) {
        if ((status = engine->KernelContext_GetInput(context, port, &value)) ||
            (status = layout_query(engine, value, &layout)))
            return status;
        if (!layout.element)
            return engine->CreateStatus(STATUS_FAIL, "An input has too many dimensions.");
        int64_t *shape = shapes[port] = rows[port];
        shape[0] = 1;
        shape[1] = layout.rank;
        for (int axis = 0; axis < layout.rank; axis++)
            shape[0] *= shape[2 + axis] = layout.dims[axis];
        status = engine->GetTensorMutableData(value, &data[port]);
    }
    for (Py_ssize_t index = 0; !status && index < kernel->output_count; index++, port++) {
        const Declared *declared = &kernel->outputs[index];
        int64_t *shape = shapes[port] = declared->dims ? rows[port] : shapes[declared->element];
        if (declared->dims && !fill_shape(shape, declared, shapes))
            return engine->CreateStatus(STATUS_FAIL, "An input lacks a declared dimension.");
        status = engine->KernelContext_GetOutput(context, index, (npy_intp *)shape + 2, shape[1],
                                                 &value);
        if (!status) status = engine->GetTensorMutableData(value, &data[port]);
    }
    int code = status ? 0 : kernel->native(data, shapes);
    if (!code) return status;
    char message[48];
    PyOS_snprintf(message, sizeof message, "The native kernel returned %d.", code);
    return engine->CreateStatus(STATUS_FAIL, message);
}
