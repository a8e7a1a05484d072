/* Score a batch, a block of rows at a time. */
#include "layout.h"

size_t forest_columns(const Forest *forest) { return forest->columns; }

double forest_nanoseconds(const Forest *forest, size_t rows) {
    if (rows < forest->sliced_from) return forest->walked_row * (double)rows;
    double blocks = ceil((double)rows / BLOCK_ROWS);
    return forest->sliced_row * (double)rows + forest->sliced_block * blocks;
}

size_t forest_share(const Forest *forest, size_t rows, size_t threads) {
    /* Below this, waking another thread takes longer than the work. */
    const double worth_sharing = 40e3;
    double shares = forest_nanoseconds(forest, rows) / worth_sharing;
    if (threads < 2 || shares < 2) return rows;
    /* Several shares for each thread even out one that starts late. */
    if (rows > threads * BLOCK_ROWS) {
        size_t count = (size_t)fmin(shares, 64.0 * (double)threads);
        return (rows / count / BLOCK_ROWS + 1) * BLOCK_ROWS;
    }
    size_t count = (size_t)fmin(shares, (double)threads), share = (rows + count - 1) / count;
    bool pays =
        forest_nanoseconds(forest, share) + worth_sharing < forest_nanoseconds(forest, rows);
    return pays ? share : rows;
}

static void *take(uintptr_t *next, size_t bytes) {
    uintptr_t start = (*next + 63) / 64 * 64;
    *next = start + bytes;
    return (void *)start;
}

/* Returns where the scratch memory ends. */
static uintptr_t divide(const Forest *forest, uintptr_t next, Scratch *scratch) {
    size_t targets = (size_t)forest->scoring.targets, vector = forest->cuts ? VECTOR_BYTES : 0;
    scratch->scores = take(&next, targets * sizeof(double));
    scratch->scored = take(&next, targets * sizeof(bool));
    scratch->sums = take(&next, (targets + ADDED_AT_ONCE) * BLOCK_ROWS * sizeof(double));
    scratch->keys = take(&next, (size_t)forest->slot_count * BLOCK_ROWS * sizeof(int32_t));
    scratch->bins = take(&next, forest->most_bins * vector);
    scratch->reached = take(&next, (forest->most_leaves + 8) * vector);
    scratch->masks = take(&next, forest->mask_count * vector);
    return next;
}

size_t forest_scratch_bytes(const Forest *forest) {
    Scratch unused;
    return divide(forest, 1, &unused);
}

void forest_score(const Forest *forest, const Batch *batch, size_t first, size_t end,
                  void *memory) {
    Scratch scratch;
    divide(forest, (uintptr_t)memory, &scratch);
    bool narrow = forest->input == INPUT_FLOAT || forest->input == INPUT_INT32;
    size_t row_bytes = batch->columns * (narrow ? 4 : 8);
    for (; first < end; first += BLOCK_ROWS) {
        size_t rows = end - first < BLOCK_ROWS ? end - first : BLOCK_ROWS;
        const char *values = (const char *)batch->values + first * row_bytes;
        forest->kernel(forest, values, rows, batch->columns, &scratch);
        write_scores(forest, batch, first, rows, &scratch);
    }
}
