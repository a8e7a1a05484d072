/* An OrtAllocator that is quick for small blocks, and keeps very large ones while runs repeat.
 *
 * Without the engine's arena, malloc maps and unmaps each block of over 32 MB, and the page faults
 * can take several times as long as the kernel. With the arena, one kept output pins all of it.
 * Here each block stands alone. A large run that follows no other leaves nothing behind, and a
 * thread gives back what repeated runs have stopped using. */
#include "native.h"

#ifdef _WIN32
#include <process.h>
#include <windows.h>
#else
#include <pthread.h>
#include <time.h>
#endif

/* The header keeps the engine's alignment. Some kernels read a little past the end of a block. */
enum { HEADER = 64, OVERRUN = 64, SMALL = 64 << 10, LARGE = 16 << 20, KEPT = 8 };

/* In milliseconds. After PAUSE with no large block in demand, all go back. While some are, one that
 * is unused waits for UNUSED, since a long run may need it only once. */
enum { PAUSE = 1000, UNUSED = 10000, SWEEP = 250 };

typedef struct Allocator {
    uint32_t version;
    void *(*Alloc)(struct Allocator *, size_t);
    void (*Free)(struct Allocator *, void *);
    const void *(*Info)(const struct Allocator *);
} Allocator;

typedef struct {
    Allocator allocator;
    void *newer_fields[8]; /* NULL, and not read at this version */
    Allocator *source;     /* the engine's own, which reports a failure as a C++ exception */
} Recycler;

typedef struct {
    size_t size;
    long era, freed_at;
    long sharers; /* how many hold it, besides one: an array and a tensor may share it */
    void *start; /* from malloc; NULL for a block from the engine, which is never kept */
} Block;

/* All libraries share these. Each is atomic: a lock could be inherited by a fork while held. */
static Block *kept[KEPT];
static long era;       /* a block from an earlier one is not kept */
static long in_demand; /* whether a large block was asked for since the last call ended */
static long repeating; /* whether that came soon after the last such run */
static long last_run = -PAUSE, last_use;
static long sweeping;

static Py_tss_t *offers; /* each thread's Offer, if it makes one */

int recycler_init(void) {
    if ((offers = PyThread_tss_alloc()) && PyThread_tss_create(offers) == 0) return 0;
    PyErr_NoMemory();
    return -1;
}

static long milliseconds(void) { return (long)(monotonic_nanoseconds() / 1000000); }

/* Right even where a long wraps round. */
static unsigned long since(long time) { return (unsigned long)milliseconds() - time; }

static void discard(Block *block) {
    if (block) free(block->start);
}

static Block *block_of(void *data) { return (Block *)((char *)data - HEADER); }

static void *hand_out(Block *block) {
    if (!block) return NULL;
    block->era = ATOMIC_READ(&era);
    block->sharers = 0;
    return (char *)block + HEADER;
}

static Block *from_malloc(size_t size, bool zeroed) {
    size_t whole = 2 * HEADER + size + OVERRUN;
    char *start = size >= SIZE_MAX / 2 ? NULL : zeroed ? calloc(1, whole) : malloc(whole);
    if (!start) return NULL;
    Block *block = (Block *)(start + -(uintptr_t)start % HEADER);
    *block = (Block){.size = size, .start = start};
    return block;
}

static void shelve(Block *block) {
    for (int slot = 0; block && slot < KEPT; slot++)
        block = ATOMIC_EXCHANGE_POINTER(&kept[slot], block);
    discard(block); /* the oldest */
}

/* Give back the kept blocks now, and those in use when they are freed. */
static void empty(void) {
    ATOMIC_ADD(&era, 1);
    for (int slot = 0; slot < KEPT; slot++) discard(ATOMIC_EXCHANGE_POINTER(&kept[slot], NULL));
}

/* False if nothing is kept any more. */
static bool sweep(void) {
    unsigned long limit = since(ATOMIC_READ(&last_use)) < PAUSE ? UNUSED : PAUSE;
    bool left = false;
    for (int slot = 0; slot < KEPT; slot++) {
        Block *block = ATOMIC_EXCHANGE_POINTER(&kept[slot], NULL);
        if (block && since(block->freed_at) < limit) {
            left = true;
            shelve(ATOMIC_EXCHANGE_POINTER(&kept[slot], block));
        } else {
            discard(block);
        }
    }
    return left;
}

/* The sweeper touches neither Python nor the engine, so the exit need not wait for it. */
static void keep_sweeping(void) {
    for (;;) {
#ifdef _WIN32
        Sleep(SWEEP);
#else
        nanosleep(&(struct timespec){.tv_nsec = SWEEP * 1000000}, NULL);
#endif
        if (sweep() || since(ATOMIC_READ(&last_use)) < PAUSE) continue;
        ATOMIC_EXCHANGE(&sweeping, 0);
        /* A block that was kept just now has started no sweeper of its own. */
        if (!sweep() || ATOMIC_EXCHANGE(&sweeping, 1)) return;
    }
}

#ifdef _WIN32
static void sweeper(void *unused) { keep_sweeping(); }

static bool start_sweeper(void) { return _beginthread(sweeper, 0, NULL) != (uintptr_t)-1; }
#else
static void *sweeper(void *unused) {
    keep_sweeping();
    return NULL;
}

static bool start_sweeper(void) {
    pthread_t thread;
    return pthread_create(&thread, NULL, sweeper, NULL) == 0 && pthread_detach(thread) == 0;
}
#endif

static void keep(Block *block) {
    ATOMIC_EXCHANGE(&last_use, block->freed_at = milliseconds());
    shelve(block);
    if (!ATOMIC_EXCHANGE(&sweeping, 1) && !start_sweeper()) {
        ATOMIC_EXCHANGE(&sweeping, 0);
        empty();
    }
}

/* A block that fits. Failing that, as much is given back, so that the peak does not grow. */
static Block *take(size_t size) {
    ATOMIC_EXCHANGE(&last_use, milliseconds());
    if (!ATOMIC_EXCHANGE(&in_demand, 1))
        ATOMIC_EXCHANGE(&repeating, since(ATOMIC_READ(&last_run)) < PAUSE);
    Block *blocks[KEPT], *found = NULL;
    for (int slot = 0; slot < KEPT; slot++) {
        Block *block = blocks[slot] = ATOMIC_EXCHANGE_POINTER(&kept[slot], NULL);
        if (found || !block || block->size < size || block->size - size > size / 8) continue;
        found = block;
        blocks[slot] = NULL;
    }
    size_t owed = found ? 0 : size;
    for (int slot = KEPT - 1; slot >= 0; slot--) {
        if (blocks[slot] && owed) {
            owed -= owed < blocks[slot]->size ? owed : blocks[slot]->size;
            discard(blocks[slot]);
        } else if (blocks[slot]) {
            shelve(blocks[slot]);
        }
    }
    return found;
}

void *recycler_new_block(size_t size) {
    Block *block = size >= LARGE ? take(size) : NULL;
    return hand_out(block ? block : from_malloc(size, false));
}

void *recycler_new_zeroed_block(size_t size) { return hand_out(from_malloc(size, true)); }

size_t recycler_block_size(void *data) { return block_of(data)->size; }

void recycler_drop_block(void *data) {
    Block *block = block_of(data);
    if (block->size >= SMALL && ATOMIC_ADD(&block->sharers, -1) > 0) return;
    if (block->size >= LARGE && block->era == ATOMIC_READ(&era)) keep(block);
    else discard(block);
}

/* This thread's next request for just that size gets a share in that block. NULL withdraws it. */
void recycler_offer(Offer *offer) { PyThread_tss_set(offers, offer); }

static void *allocate(Allocator *allocator, size_t size) {
    Allocator *source = ((Recycler *)allocator)->source;
    if (!size) return NULL;
    Offer *offer = size >= SMALL ? PyThread_tss_get(offers) : NULL;
    if (offer && offer->size == size) {
        recycler_offer(NULL);
        ATOMIC_ADD(&block_of(offer->data)->sharers, 1);
        return offer->data;
    }
    /* The engine's aligned allocation bypasses malloc's per-thread cache, and a run makes hundreds
     * of small ones. A large one may have to be freed when the engine is gone. */
    void *data = size < SMALL || size >= LARGE ? recycler_new_block(size) : NULL;
    if (data) return data;
    Block *block = source->Alloc(source, size < SIZE_MAX - HEADER ? size + HEADER : size);
    if (block) *block = (Block){.size = size};
    return hand_out(block);
}

static void release(Allocator *allocator, void *data) {
    Allocator *source = ((Recycler *)allocator)->source;
    if (!data) return;
    if (block_of(data)->start) recycler_drop_block(data);
    else source->Free(source, block_of(data));
}

static const void *describe(const Allocator *allocator) {
    const Allocator *source = ((const Recycler *)allocator)->source;
    return source->Info(source);
}

/* What a load has freed is of no use to the runs. */
void recycler_call_ended(bool was_a_run) {
    if (!ATOMIC_READ(&in_demand) || !ATOMIC_EXCHANGE(&in_demand, 0)) return;
    if (!was_a_run || !ATOMIC_READ(&repeating)) {
        Py_BEGIN_ALLOW_THREADS
        empty();
        Py_END_ALLOW_THREADS
    }
    if (was_a_run) ATOMIC_EXCHANGE(&last_run, milliseconds());
}

/* A child has no sweeper, and would copy each page of a kept block as it wrote to it. */
void recycler_reset_after_fork(void) {
    sweeping = 0;
    empty();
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

static PyObject *empty_recycler(PyObject *module, PyObject *unused) {
    empty();
    Py_RETURN_NONE;
}

PyMethodDef recycler_functions[] = {
    {"new_recycler", new_recycler, METH_O, NULL},
    {"empty_recycler", empty_recycler, METH_NOARGS, NULL},
    {0},
};
