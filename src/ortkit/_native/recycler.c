/* An OrtAllocator that is quick for small blocks, and keeps a few very large ones for the next run.
 *
 * Without the engine's arena, malloc maps and unmaps each block of over 32 MB, and the page faults
 * can take several times as long as the kernel. With the arena, one kept output pins all of it.
 * Here each block stands alone, and none outlasts the sessions that it served. */
#include "native.h"

/* The header keeps the engine's alignment. Some kernels read a little past the end of a block. */
enum { HEADER = 64, OVERRUN = 64, SMALL = 64 << 10, LARGE = 16 << 20, KEPT = 8 };

typedef struct Allocator {
    uint32_t version;
    void *(*Alloc)(struct Allocator *, size_t);
    void (*Free)(struct Allocator *, void *);
    const void *(*Info)(const struct Allocator *);
} Allocator;

typedef struct {
    size_t size;
    long era;
    void *start; /* from malloc; NULL for a block from the engine */
} Block;

typedef struct {
    Allocator allocator;
    void *newer_fields[8]; /* NULL, and not read at this version */
    Allocator *source;     /* the engine's own, which reports a failure as a C++ exception */
    long era;
    Block *kept[KEPT]; /* taken by exchange: a lock could be inherited by a fork while held */
} Recycler;

static void discard(Recycler *self, Block *block) {
    if (block && block->start) free(block->start);
    else if (block) self->source->Free(self->source, block);
}

/* The engine's aligned allocation bypasses malloc's per-thread cache, and a run makes hundreds. */
static Block *small_block(size_t size) {
    char *start = malloc(2 * HEADER + size + OVERRUN);
    if (!start) return NULL;
    Block *block = (Block *)(start + -(uintptr_t)start % HEADER);
    *block = (Block){.size = size, .start = start};
    return block;
}

static void keep(Recycler *self, Block *block) {
    for (int slot = 0; block && slot < KEPT; slot++)
        block = ATOMIC_EXCHANGE_POINTER(&self->kept[slot], block);
    discard(self, block); /* the oldest */
}

/* A block that fits. Failing that, as much is given back, so that the peak does not grow. */
static Block *take(Recycler *self, size_t size) {
    Block *blocks[KEPT], *found = NULL;
    for (int slot = 0; slot < KEPT; slot++) {
        Block *block = blocks[slot] = ATOMIC_EXCHANGE_POINTER(&self->kept[slot], NULL);
        if (found || !block || block->size < size || block->size - size > size / 8) continue;
        found = block;
        blocks[slot] = NULL;
    }
    size_t owed = found ? 0 : size;
    for (int slot = KEPT - 1; slot >= 0; slot--) {
        if (blocks[slot] && owed) {
            owed -= owed < blocks[slot]->size ? owed : blocks[slot]->size;
            discard(self, blocks[slot]);
        } else {
            keep(self, blocks[slot]);
        }
    }
    return found;
}

static void *allocate(Allocator *allocator, size_t size) {
    Recycler *self = (Recycler *)allocator;
    if (!size) return NULL;
    Block *block = size < SMALL ? small_block(size) : size >= LARGE ? take(self, size) : NULL;
    if (!block) {
        block = self->source->Alloc(self->source, size < SIZE_MAX - HEADER ? size + HEADER : size);
        if (!block) return NULL;
        *block = (Block){.size = size};
    }
    block->era = ATOMIC_READ(&self->era);
    return (char *)block + HEADER;
}

static void release(Allocator *allocator, void *data) {
    Recycler *self = (Recycler *)allocator;
    Block *block = data ? (Block *)((char *)data - HEADER) : NULL;
    if (block && block->size >= LARGE && block->era == ATOMIC_READ(&self->era)) keep(self, block);
    else discard(self, block);
}

static const void *describe(const Allocator *allocator) {
    const Allocator *source = ((const Recycler *)allocator)->source;
    return source->Info(source);
}

/* From the address of the engine's default allocator. Like the Env, it is never freed. */
static PyObject *new_recycler(PyObject *module, PyObject *address) {
    Allocator *source;
    if (!as_address(address, &source)) return NULL;
    Recycler *self = calloc(1, sizeof(Recycler));
    if (!self) return PyErr_NoMemory();
    self->allocator = (Allocator){1, allocate, release, describe};
    self->source = source;
    return PyLong_FromVoidPtr(self);
}

/* Give back the kept blocks now, and those in use when they are freed. */
static PyObject *empty_recycler(PyObject *module, PyObject *address) {
    Recycler *self;
    if (!as_address(address, &self)) return NULL;
    ATOMIC_ADD(&self->era, 1);
    for (int slot = 0; slot < KEPT; slot++)
        discard(self, ATOMIC_EXCHANGE_POINTER(&self->kept[slot], NULL));
    Py_RETURN_NONE;
}

PyMethodDef recycler_functions[] = {
    {"new_recycler", new_recycler, METH_O, NULL},
    {"empty_recycler", empty_recycler, METH_O, NULL},
    {0},
};
