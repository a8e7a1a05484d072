/* Run in a plain loop: the limit for any binding. Every handle is opaque and the two functions
 * come as addresses, so this needs no header of ONNX Runtime's and links nothing. */
#include <stddef.h>

typedef void *(*RunFunction)(void *session, void *run_options, void *input_names, void *inputs,
                             size_t input_count, void *output_names, size_t output_count,
                             void **outputs);
typedef void (*ReleaseFunction)(void *value);

/* Returns the first failure's status, or NULL. The last call's results stay in `outputs`. */
void *run_loop(RunFunction run, ReleaseFunction release, void *session, void *input_names,
               void *inputs, size_t input_count, void *output_names, size_t output_count,
               void **outputs, size_t calls)
{
    while (calls--) {
        for (size_t i = 0; i < output_count; i++) {
            release(outputs[i]);
            outputs[i] = NULL;
        }
        void *status = run(session, NULL, input_names, inputs, input_count, output_names,
                           output_count, outputs);
        if (status)
            return status;
    }
    return NULL;
}
