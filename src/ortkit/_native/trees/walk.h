/* Find leaves by walking down the trees: for few rows, and for trees too large to slice.
 *
 * A *lane* is one row in one tree. Many lanes advance side by side, and no branch depends on the
 * data, so the processor mispredicts nothing and waits for many loads at once. */

enum { LANES = 256, LINE = 64, PREFETCHED_FROM = 32 };

static void make_keys(const Forest *forest, const void *values, size_t rows, size_t columns,
                      int32_t *restrict keys) {
    const Slot *slots = forest->slots;
    size_t plain = forest->first_searched_slot, count = forest->slot_count;
    for (size_t row = 0; row < rows; row++) {
        int32_t *key = keys + row * count;
        key[0] = INT32_MIN;
        for (size_t slot = 1; slot < plain; slot++)
            key[slot] = bits_at((const float *)values + row * columns + slots[slot].column);
        for (size_t slot = 1; slot < plain; slot++)
            key[slot] = key_of_bits(key[slot], slots[slot].missing);
    }
    for (size_t slot = plain; slot < count; slot++) {
        const Feature *feature = &forest->features[slots[slot].feature];
        for (size_t row = 0; row < rows; row++) {
            double value = value_at(forest->input, values, row * columns + feature->column);
            int32_t *key = &keys[row * count + slot];
            if (feature->kind != RANKED) *key = (int32_t)category_of(forest, feature, value);
            else if (isnan(value)) *key = slots[slot].missing;
            else *key = (int32_t)rank_of(forest, feature, wide_key(value));
        }
    }
}

/* What a step needs of the forest, copied so that it stays in registers. */
typedef struct {
    const Step *steps;
    const uint8_t *set_bits;
    uint32_t slot_bits, slot_mask, first_set_slot;
} Paths;

INLINE uint32_t advance(Paths paths, const int32_t *keys, uint32_t at, bool has_sets) {
    const Step *step = &paths.steps[at];
    uint32_t slot = step->word & paths.slot_mask;
    uint32_t right = keys[slot] > step->threshold;
    if (has_sets) {
        uint32_t is_set = 0u - (slot >= paths.first_set_slot);
        uint32_t bit = ((uint32_t)step->threshold + (uint32_t)keys[slot]) & is_set;
        right ^= (right ^ (paths.set_bits[bit / 8] >> bit % 8 & 1)) & is_set;
    }
    return at + (step->word >> paths.slot_bits) + right;
}

INLINE uint32_t advance_twice(Paths paths, const int32_t *keys, uint32_t at, bool has_sets) {
    return advance(paths, keys, advance(paths, keys, at, has_sets), has_sets);
}

/* Move the lanes from their roots to their leaves. None is more than `depth` steps away. */
INLINE void descend(Paths paths, const int32_t *const *keys, bool one_row, uint32_t *restrict at,
                    size_t lanes, int usual_depth, int depth, bool has_sets) {
    int done = 0;
    for (; done < usual_depth; done += 2)
        for (size_t lane = 0; lane < lanes; lane++)
            at[lane] = advance_twice(paths, keys[one_row ? 0 : lane], at[lane], has_sets);
    if (done >= depth) return;
    /* From here on, most have arrived. Keep a list of the others. */
    uint16_t moving[LANES];
    size_t count = 0;
    for (size_t lane = 0; lane < lanes; lane++) {
        moving[count] = (uint16_t)lane;
        count += paths.steps[at[lane]].word != 0;
    }
    while (count) {
        size_t kept = 0;
        for (size_t index = 0; index < count; index++) {
            size_t lane = moving[index];
            at[lane] = advance_twice(paths, keys[one_row ? 0 : lane], at[lane], has_sets);
            moving[kept] = (uint16_t)lane;
            kept += paths.steps[at[lane]].word != 0;
        }
        count = kept;
    }
}

/* A large forest does not fit the caches, and many rows visit most of a tree. */
INLINE void prefetch_trees(const Forest *forest, size_t first, size_t count, size_t rows) {
    for (size_t index = first; index < first + count && index < forest->tree_count; index++) {
        const Tree *tree = &forest->trees[index];
        const char *steps = (const char *)(forest->steps + tree->first_step);
        size_t bytes = 2 * tree->leaves * sizeof(Step), most = rows * tree->usual_depth * LINE;
        for (size_t at = 0; at < bytes && at < most; at += LINE) PREFETCH(steps + at);
    }
}

INLINE void walk_trees(const Forest *forest, size_t rows, bool one_row, Scratch *scratch) {
    Paths paths = {forest->steps, forest->set_bits, forest->slot_bits,
                   (1u << forest->slot_bits) - 1, forest->first_set_slot};
    size_t at_once = LANES / rows < forest->tree_count ? LANES / rows : forest->tree_count;
    const int32_t *keys[LANES];
    for (size_t tree = 0; tree < (one_row ? 1 : at_once); tree++)
        for (size_t row = 0; row < rows; row++)
            keys[tree * rows + row] = scratch->keys + row * forest->slot_count;

    for (size_t first = 0; first < forest->tree_count; first += at_once) {
        const Tree *trees = forest->trees + first;
        size_t count = forest->tree_count - first < at_once ? forest->tree_count - first : at_once;
        uint32_t at[LANES];
        int depth = 0, usual = 0;
        for (size_t tree = 0; tree < count; tree++) {
            for (size_t row = 0; row < rows; row++) at[tree * rows + row] = trees[tree].first_step;
            depth = trees[tree].depth > depth ? trees[tree].depth : depth;
            usual += trees[tree].usual_depth;
        }
        usual /= (int)count;
        if (rows >= PREFETCHED_FROM) prefetch_trees(forest, first + count, count, rows);
        if (forest->set_bits) descend(paths, keys, one_row, at, count * rows, usual, depth, true);
        else descend(paths, keys, one_row, at, count * rows, usual, depth, false);
        for (size_t lane = 0; lane < count * rows; lane++)
            at[lane] = (uint32_t)paths.steps[at[lane]].threshold;
        for (size_t start = 0, end = 0; start < count; start = end) {
            if (trees[start].target == trees[count - 1].target) end = count;
            while (end < count && trees[end].target == trees[start].target) end++;
            SUMS(add_leaves, forest, trees + start, end - start, at + start * rows, rows,
                 scratch->sums);
        }
    }
}

static void walk(const Forest *forest, const void *values, size_t rows, size_t columns,
                 Scratch *scratch) {
    make_keys(forest, values, rows, columns, scratch->keys);
    /* One row has a copy of its own, without the loops over rows. */
    if (rows == 1) walk_trees(forest, 1, true, scratch);
    else walk_trees(forest, rows, false, scratch);
}
