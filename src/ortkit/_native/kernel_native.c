/* Call a kernel that is machine code, on the engine's own buffers. */
#include "kernel.h"

enum { MOST_NATIVE_PORTS = 64 };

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
        int64_t *shape = shapes[port] = shapes[kernel->outputs[index].element];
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
