/* A planned forest, as the kernel reads it.
 *
 * Each value of a row becomes a *key*: an integer with the same order, or the number of a category.
 * A split on numbers is then "a key above the threshold goes right", and has a side for NaN. A
 * split on categories is "a member goes right". */
#pragma once

#include <math.h>
#include <string.h>

#include "forest.h"

#ifdef _MSC_VER
#define INLINE static __forceinline
#define PREFETCH(address) ((void)(address))
#else
#define INLINE static inline __attribute__((always_inline))
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
#endif

/* No fused multiply-adds. gcc knows neither pragma, and gets a flag. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#endif

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define HAS_AVX2_BUILD
#endif

typedef enum {
    PLAIN,     /* a float: its key is made from its bits */
    RANKED,    /* any other number: its key is how many thresholds lie below it */
    EXACT,     /* a category, if it is equal to one */
    TRUNCATED, /* a category, if it is one without its fraction: the engine's rule for large sets */
} Kind;

enum { NO_CATEGORY, MISSING_CATEGORY, FIRST_CATEGORY };

/* A column, as the splits of one kind see it. */
typedef struct {
    Kind kind;
    uint32_t column;
    uint32_t first, count; /* its sorted thresholds or categories, in `bounds` */
    uint32_t first_mask, masks;
    uint32_t first_set; /* in `sets` */
    /* To search a PLAIN one: a value's bucket gives a place in `fences`, and the answer lies within
     * `window` places of that. */
    float low, scale;
    uint32_t first_bucket, last_bucket, first_fence, window;
} Feature;

/* A key that the walk makes for each row. Slot 0 holds the lowest key, whatever the row. */
typedef struct {
    uint32_t feature, column;
    int32_t missing; /* the key of NaN */
} Slot;

/* A node, for the walk. Its children lie side by side, `jump` steps on.
 *
 * For a split on categories, `threshold` is where its set starts in `set_bits`. For a leaf it is
 * the leaf's place in `leaves`, and `word` is 0, so that a row stays there. */
typedef struct {
    int32_t threshold;
    uint32_t word; /* jump << slot_bits | slot */
} Step;

/* A split, for slices. It cuts the leaves from `low` up to `high` at `middle`. All four are in
 * bytes, as places among vectors. */
typedef struct {
    uint16_t low, middle, high;
    uint32_t mask;
} Cut;

enum {
    MOST_SLICED_LEAVES = UINT16_MAX / (BLOCK_ROWS / 8),
    VECTOR_BYTES = BLOCK_ROWS / 8,
    SEARCHED_AT_ONCE = 8,
    ADDED_AT_ONCE = 4, /* targets; `width` is a multiple of it */
};

typedef struct {
    uint32_t first_step, first_cut, first_leaf, leaves;
    uint32_t target;
    uint16_t depth, usual_depth;
} Tree;

typedef struct {
    void *masks, *bins, *reached; /* one bit for each row: see slices.h */
    int32_t *keys;
    void *sums;
    double *scores; /* of one row */
    bool *scored;
} Scratch;

/* Adds up the leaves that up to BLOCK_ROWS rows reach. */
typedef void Kernel(const Forest *, const void *values, size_t rows, size_t columns, Scratch *);

struct Forest {
    Input input;
    Scoring scoring;
    Kernel *kernel;
    uint32_t columns;

    Feature *features;
    uint32_t feature_count;
    int64_t *bounds;
    uint8_t *missing_right; /* for each mask */
    uint32_t *buckets;
    int32_t *fences;
    uint32_t *sets; /* for each: how many keys it has, then those */
    uint8_t *set_bits;
    uint32_t mask_count, most_bins;

    Slot *slots;
    uint32_t slot_count, slot_bits;
    uint32_t first_searched_slot, first_set_slot;

    Tree *trees;
    uint32_t tree_count, most_leaves;
    Step *steps;
    Cut *cuts;

    /* Floats, or doubles for an input of doubles. If each tree has one target, a leaf is one
     * number, the trees are sorted by target, and a block's sums are [target][row]. If not, a leaf
     * is `width` numbers, and the sums are [row][width]. */
    void *leaves;
    uint32_t width;

    size_t sliced_from;
    double walked_row, sliced_row, sliced_block; /* rough costs, in nanoseconds */
};

Kernel kernel_baseline, kernel_avx2;

void write_scores(const Forest *, const Batch *, size_t first, size_t rows, const Scratch *);

INLINE bool keeps_extreme(const Forest *forest) { return forest->scoring.aggregate >= MINIMUM; }

/* A sum that no leaf has touched, and a leaf's weight for a target that it does not touch. Adding
 * -0 changes nothing, and no sum of other weights gives it. No least weight is NaN. */
INLINE double untouched(const Forest *forest) { return keeps_extreme(forest) ? NAN : -0.0; }

/* ---- Keys. Both zeros have the key 0. ---- */

enum { FLOAT_INFINITY_BITS = 0x7f800000 };

INLINE int32_t key_of_bits(int32_t bits, int32_t missing) {
    int32_t size = bits & INT32_MAX;
    return size > FLOAT_INFINITY_BITS ? missing : bits < 0 ? -size : size;
}

INLINE int32_t bits_at(const float *value) {
    int32_t bits;
    memcpy(&bits, value, sizeof bits);
    return bits;
}

INLINE int64_t wide_key(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits < 0 ? -(bits & INT64_MAX) : bits;
}

/* The engine compares an integer as a float. */
INLINE double value_at(Input input, const void *values, size_t index) {
    switch (input) {
    case INPUT_FLOAT: return ((const float *)values)[index];
    case INPUT_INT32: return (float)((const int32_t *)values)[index];
    case INPUT_INT64: return (float)((const int64_t *)values)[index];
    default: return ((const double *)values)[index];
    }
}

/* How many of the feature's bounds lie below the key. */
INLINE uint32_t rank_of(const Forest *forest, const Feature *feature, int64_t key) {
    const int64_t *bounds = forest->bounds + feature->first;
    uint32_t at = 0;
    for (uint32_t left = feature->count; left > 1; left -= left / 2)
        at += (bounds[at + left / 2 - 1] < key) * (left / 2);
    return at + (bounds[at] < key);
}

INLINE uint32_t category_of(const Forest *forest, const Feature *feature, double value) {
    if (isnan(value)) return MISSING_CATEGORY;
    if (feature->kind == TRUNCATED) {
        if (fabs(value) >= 2147483648.0) return NO_CATEGORY;
        value = (int32_t)value;
    }
    int64_t key = wide_key(value);
    uint32_t rank = rank_of(forest, feature, key);
    /* `bounds` ends in a spare one. */
    bool found = (rank < feature->count) & (forest->bounds[feature->first + rank] == key);
    return found * (FIRST_CATEGORY + rank);
}

/* It never falls as the value rises. NaN gets the first. */
INLINE int32_t bucket_of(float value, float low, float scale, float last) {
    float place = (value - low) * scale;
    place = place > 0 ? place : 0;
    return (int32_t)(place < last ? place : last);
}
