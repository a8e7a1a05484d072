/* A stand-in for NVIDIA's libraries, under ONNX Runtime's real CUDA provider.

   It has two GPUs, whose addresses crash the host if it reads them. It copies, records and replays
   graphs, and computes Neg, Relu, Add and Sub so that a result can be told from its input. All work
   is done at once, so it shows which calls are made, and nothing about real kernels, speed or races.

   Each function of the provider's that is not defined here fails: see cuda_stand_in.py. */

#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { OK = 0, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, NOT_SUPPORTED = 801 };
enum { GPUS = 2, PAGE = 4096, VERSION = 13000 };
#define CAPACITY ((size_t)1 << 36)

/* What the tests read. */
atomic_long stand_in_bytes_held, stand_in_waits[GPUS], stand_in_replays;
void *_Atomic stand_in_last_stream;

static _Thread_local int current_gpu;

static void die(const char *why, const char *what) {
    fprintf(stderr, "CUDA stand-in: %s %s\n", why, what);
    abort();
}

/* Memory. No address is used twice, and a freed block reads as zeros. */

static char *addresses, *contents;
static atomic_size_t used[GPUS];

__attribute__((constructor)) static void reserve(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    addresses = mmap(NULL, GPUS * CAPACITY, PROT_NONE, flags, -1, 0);
    contents = mmap(NULL, GPUS * CAPACITY, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (addresses == MAP_FAILED || contents == MAP_FAILED) die("cannot reserve", "its memory");
}

/* -1 for host memory. */
int stand_in_gpu_of(const void *pointer) {
    size_t offset = (uintptr_t)pointer - (uintptr_t)addresses;
    return offset < GPUS * CAPACITY ? (int)(offset / CAPACITY) : -1;
}

static void *readable(const void *pointer) {
    if (stand_in_gpu_of(pointer) < 0) return (void *)pointer;
    return contents + ((const char *)pointer - addresses);
}

int cudaMalloc(void **pointer, size_t size) {
    if (size > CAPACITY / 16) return OUT_OF_MEMORY;
    size_t span = (size / PAGE + 2) * PAGE; /* the first page holds the size */
    size_t start = atomic_fetch_add(&used[current_gpu], span);
    if (start + span > CAPACITY) return OUT_OF_MEMORY;
    *pointer = addresses + current_gpu * CAPACITY + start + PAGE;
    ((size_t *)readable(*pointer))[-1] = size;
    stand_in_bytes_held += size;
    return OK;
}

int cudaFree(void *pointer) {
    if (!pointer) return OK;
    size_t size = ((size_t *)readable(pointer))[-1];
    stand_in_bytes_held -= size;
    madvise((char *)readable(pointer) - PAGE, size + PAGE, MADV_DONTNEED);
    return OK;
}

int cudaMallocHost(void **pointer, size_t size) {
    return posix_memalign(pointer, PAGE, size) ? OUT_OF_MEMORY : OK;
}

int cudaFreeHost(void *pointer) {
    free(pointer);
    return OK;
}

/* Work, which a stream does at once unless this thread is recording a graph. */

typedef enum { COPY, NEG, RELU, ADD, SUB } Operation;

typedef struct Work {
    Operation operation;
    bool doubles;
    void *target;
    const void *first, *second;
    size_t count;
    struct Work *next;
} Work;

static _Thread_local Work *recorded, **end_of_record;

static double load(const Work *work, const void *array, size_t index) {
    return work->doubles ? ((double *)readable(array))[index] : ((float *)readable(array))[index];
}

static void perform(const Work *work) {
    void *target = readable(work->target);
    if (work->operation == COPY) {
        memmove(target, readable(work->first), work->count);
        return;
    }
    for (size_t i = 0; i < work->count; i++) {
        double a = load(work, work->first, i), b = load(work, work->second, i);
        double results[] = {[NEG] = -a, [RELU] = a > 0 ? a : 0, [ADD] = a + b, [SUB] = a - b};
        if (work->doubles) ((double *)target)[i] = results[work->operation];
        else ((float *)target)[i] = results[work->operation];
    }
}

static int submit(Work work, void *stream) {
    stand_in_last_stream = stream;
    if (end_of_record) {
        *end_of_record = memcpy(malloc(sizeof work), &work, sizeof work);
        end_of_record = &(*end_of_record)->next;
    } else {
        perform(&work);
    }
    return OK;
}

int cudaMemcpy(void *target, const void *source, size_t size, int direction) {
    perform(&(Work){COPY, .target = target, .first = source, .count = size});
    return OK;
}

int cudaMemcpyAsync(void *target, const void *source, size_t size, int direction, void *stream) {
    return submit((Work){COPY, .target = target, .first = source, .count = size}, stream);
}

int cudaStreamBeginCapture(void *stream, int mode) {
    recorded = NULL;
    end_of_record = &recorded;
    return OK;
}

int cudaStreamIsCapturing(void *stream, int *status) {
    *status = end_of_record != NULL;
    return OK;
}

int cudaStreamEndCapture(void *stream, Work **graph) {
    *graph = calloc(1, sizeof(Work)); /* an empty copy, so that no graph is NULL */
    (*graph)->next = recorded;
    end_of_record = NULL;
    return OK;
}

int cudaGraphInstantiate(Work **executable, Work *graph, unsigned long long flags) {
    *executable = graph;
    return OK;
}

int cudaGraphLaunch(const Work *graph, void *stream) {
    stand_in_replays++;
    for (const Work *work = graph->next; work; work = work->next) perform(work);
    return OK;
}

/* Kernels. The provider registers each under its mangled C++ name as it is loaded. */

typedef struct { unsigned x, y, z; } Dim3;
typedef struct Kernel { const void *function; const char *name; struct Kernel *next; } Kernel;

static Kernel *kernels;
static _Thread_local void *launch_stream;

void **__cudaRegisterFatBinary(void *binary) {
    static void *handle;
    return &handle;
}

void __cudaRegisterFunction(void **binary, const void *function, const char *name) {
    Kernel kernel = {function, name, kernels};
    kernels = memcpy(malloc(sizeof kernel), &kernel, sizeof kernel);
}

int __cudaGetKernel(const Kernel **kernel, const void *function) {
    for (*kernel = kernels; (*kernel)->function != function;) *kernel = (*kernel)->next;
    return OK;
}

int __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared, void *stream) {
    launch_stream = stream;
    return OK;
}

int __cudaPopCallConfiguration(Dim3 *grid, Dim3 *block, size_t *shared, void **stream) {
    *stream = launch_stream;
    return OK;
}

int __cudaLaunchKernel(const Kernel *kernel, Dim3 grid, Dim3 block, void **arguments, size_t shared,
                       void *stream) {
    static const struct { const char *part; Operation operation; bool doubles; } known[] = {
        {"_UnaryElementWiseIffNS0_6OP_Neg", NEG},
        {"_UnaryElementWiseIddNS0_6OP_Neg", NEG, true},
        {"_UnaryElementWiseIffNS0_7OP_Relu", RELU},
        {"_BinaryElementWiseSimpleILb1ELb1EfffNS0_6OP_Add", ADD},
        {"_BinaryElementWiseSimpleILb1ELb1EfffNS0_6OP_Sub", SUB},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (!strstr(kernel->name, known[i].part)) continue;
        /* The arguments are the inputs, the output, a functor and the count. */
        int inputs = known[i].operation >= ADD ? 2 : 1;
        for (int n = 0; n <= inputs; n++)
            if (stand_in_gpu_of(*(void **)arguments[n]) != current_gpu)
                die("memory that is not the current GPU's was given to", kernel->name);
        Work work = {known[i].operation, known[i].doubles, *(void **)arguments[inputs],
                     *(void **)arguments[0], *(void **)arguments[inputs - 1],
                     *(int32_t *)arguments[inputs + 2]};
        return submit(work, stream);
    }
    die("cannot compute", kernel->name);
    return NOT_SUPPORTED;
}

/* Devices. */

int cudaSetDevice(int gpu) {
    if (gpu < 0 || gpu >= GPUS) return INVALID_DEVICE;
    current_gpu = gpu;
    return OK;
}

int cudaDeviceSynchronize(void) {
    stand_in_waits[current_gpu]++;
    return OK;
}

int cudaGetDeviceProperties(void *properties, int gpu) {
    /* The start of cudaDeviceProp, as far as the provider reads it here. */
    struct {
        char name[256], identifiers[32];
        size_t memory, shared_memory;
        int registers, warp;
        size_t pitch;
        int threads, block[3], grid[3];
        size_t constant_memory;
        int major, minor;
        char rest[512];
    } ours = {"stand-in", .memory = CAPACITY, .warp = 32, .threads = 1024, .major = 8};
    memcpy(properties, &ours, sizeof ours);
    return OK;
}

int cudaMemGetInfo(size_t *available, size_t *total) {
    *available = *total = CAPACITY;
    return OK;
}

int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *argument) {
    function(argument);
    return OK;
}

const char *cudaGetErrorString(int error) {
    return error == INVALID_DEVICE  ? "invalid device ordinal"
           : error == OUT_OF_MEMORY ? "out of memory"
                                    : "not in the stand-in";
}

#define ANSWERS(name, type, value) int name(type *out) { *out = value; return OK; }
ANSWERS(cudaGetDevice, int, current_gpu)
ANSWERS(cudaGetDeviceCount, int, GPUS)
ANSWERS(cudaDriverGetVersion, int, VERSION)
ANSWERS(cudaRuntimeGetVersion, int, VERSION)

static atomic_uintptr_t handles = 1 << 20;
#define CREATES(name) ANSWERS(name, uintptr_t, ++handles)
CREATES(cudaStreamCreate)
CREATES(cudaStreamCreateWithFlags)
CREATES(cudaEventCreate)
CREATES(cudaEventCreateWithFlags)
CREATES(cublasCreate_v2)
CREATES(cublasLtCreate)

#define SUCCEEDS(name) int name(void) { return OK; }
SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaRegisterVar)
SUCCEEDS(__cudaUnregisterFatBinary)
SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaPeekAtLastError)
SUCCEEDS(cudaStreamDestroy)
SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaStreamSynchronize)
SUCCEEDS(cudaStreamWaitEvent)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventQuery)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventSynchronize)
SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaGraphExecDestroy)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasLtDestroy)

const char *cudaGetErrorName(int error) { return cudaGetErrorString(error); }
