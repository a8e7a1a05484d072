"""Thread hooks and an allocator in C, which count their calls. Also an op library with no ops."""

import ctypes

import ortkit
from support import compile_c

SOURCE = """
#include <pthread.h>
#include <stdlib.h>
_Atomic long joined, allocated, freed;
void *create(long *started, void (*work)(void *), void *parameter) {
    pthread_t *thread = malloc(sizeof *thread);
    pthread_create(thread, 0, (void *(*)(void *))work, parameter);
    ++*started;
    return thread;
}
void join(pthread_t *thread) { pthread_join(*thread, 0); free(thread); joined++; }

void *RegisterCustomOps(void *options, void *api) { return 0; }

long started;
void *memory_info;
static void *take(void *self, size_t size) {
    allocated++;
    return aligned_alloc(64, (size | 63) + 1);
}
static void give(void *self, void *block) { freed += !!block; free(block); }
static void *info(void *self) { return memory_info; }
struct { unsigned version; void *slots[8]; } allocator = {10, {take, give, info}};
"""


def build(folder):
    return compile_c(SOURCE, folder / "hooks.so", "-shared", "-fPIC", "-pthread")


class Hooks:
    def __init__(self, path):
        self.library = library = ctypes.CDLL(str(path))
        started = ctypes.pointer(ctypes.c_long.in_dll(library, "started"))
        self.threads = ortkit.ThreadHooks(library.create, library.join, started)

    def allocator(self, info):
        """Its address, with `info` as its OrtMemoryInfo."""
        ctypes.c_void_p.in_dll(self.library, "memory_info").value = ortkit.capi.cdata.address(info)
        return ctypes.addressof(ctypes.c_char.in_dll(self.library, "allocator"))

    def count(self, name):
        return ctypes.c_long.in_dll(self.library, name).value
