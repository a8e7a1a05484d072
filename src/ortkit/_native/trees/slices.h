/* Find the leaves of a whole block of rows at once, with one bit for each row.
 *
 * 1. For each distinct split, make its *mask*: the rows that go right. Each row is put into the bin
 *    between two of the feature's thresholds, and a mask is the union of the bins above.
 * 2. Number a tree's leaves from the left, and let reached[j] be the rows that end in leaf j or a
 *    later one. Each split is then one statement, whatever the tree's shape:
 *        reached[middle] = reached[high] | (reached[low] & mask)
 * 3. Bit k of the Gray code of a row's leaf flips at each j that has exactly k trailing zeros, so
 *    it is the XOR of those reached[j]. Transposing eight such vectors gives a byte for each row.
 *
 * Row r is bit r / 32 of byte r % 32, which is the order that the transposition undoes. */

static void bin_floats(const Forest *forest, const Feature *feature, const float *values,
                       size_t rows, size_t columns, uint32_t *restrict bins) {
    float column[BLOCK_ROWS], low = feature->low, scale = feature->scale;
    float last = (float)feature->last_bucket;
    int32_t keys[BLOCK_ROWS];
    for (size_t row = 0; row < rows; row++) column[row] = values[row * columns + feature->column];
    for (size_t row = 0; row < rows; row++) {
        keys[row] = key_of_bits(bits_at(&column[row]), INT32_MIN);
        bins[row] = (uint32_t)bucket_of(column[row], low, scale, last);
    }
    const uint32_t *buckets = forest->buckets + feature->first_bucket;
    const int32_t *fences = forest->fences + feature->first_fence;
    for (size_t row = 0; row < rows; row++) bins[row] = buckets[bins[row]];
    for (uint32_t half = feature->window / 2; half >= SEARCHED_AT_ONCE; half /= 2)
        for (size_t row = 0; row < rows; row++)
            bins[row] += (fences[bins[row] + half - 1] < keys[row]) * half;
    for (size_t row = 0; row < rows; row++) bins[row] += count_below(fences + bins[row], keys[row]);
    uint32_t missing = feature->count + 1;
    for (size_t row = 0; row < rows; row++)
        bins[row] = keys[row] == INT32_MIN ? missing : bins[row];
}

/* Each row's bin: its category, or how many thresholds lie below it. NaN has one past all those. */
static void bin_rows(const Forest *forest, const Feature *feature, const void *values, size_t rows,
                     size_t columns, uint32_t *restrict bins) {
    if (feature->kind == PLAIN) {
        bin_floats(forest, feature, values, rows, columns, bins);
        return;
    }
    for (size_t row = 0; row < rows; row++) {
        double value = value_at(forest->input, values, row * columns + feature->column);
        if (feature->kind != RANKED) bins[row] = category_of(forest, feature, value);
        else if (isnan(value)) bins[row] = feature->count + 1;
        else bins[row] = rank_of(forest, feature, wide_key(value));
    }
}

/* Both of these leave the bins empty. */
static void mask_thresholds(const Forest *forest, const Feature *feature, Bits *restrict bins,
                            Bits *restrict masks) {
    const uint8_t *missing_right = forest->missing_right + feature->first_mask;
    Bits none = bits_of(0), above = none, missing[2] = {none, bins[feature->count + 1]};
    for (size_t bin = feature->count; bin > 0; bin--) {
        above = bits_or(above, bins[bin]);
        bins[bin] = none;
        masks[bin - 1] = bits_or(above, missing[missing_right[bin - 1]]);
    }
    bins[0] = bins[feature->count + 1] = none;
}

static void mask_sets(const Forest *forest, const Feature *feature, Bits *restrict bins,
                      Bits *restrict masks) {
    const uint32_t *set = forest->sets + feature->first_set;
    for (size_t index = 0; index < feature->masks; index++) {
        Bits members = bits_of(0);
        for (uint32_t left = *set++; left; left--) members = bits_or(members, bins[*set++]);
        masks[index] = members;
    }
    memset(bins, 0, (FIRST_CATEGORY + feature->count) * sizeof(Bits));
}

static void make_masks(const Forest *forest, const void *values, size_t rows, size_t columns,
                       Scratch *scratch) {
    for (size_t index = 0; index < forest->feature_count; index++) {
        const Feature *feature = &forest->features[index];
        uint32_t bins[BLOCK_ROWS];
        bin_rows(forest, feature, values, rows, columns, bins);
        uint8_t *restrict bytes = scratch->bins, bit = 1;
        for (size_t first = 0; first < rows; first += VECTOR_BYTES, bit *= 2) {
            size_t count = rows - first < VECTOR_BYTES ? rows - first : VECTOR_BYTES;
            for (size_t byte = 0; byte < count; byte++)
                bytes[(size_t)bins[first + byte] * VECTOR_BYTES + byte] |= bit;
        }
        Bits *masks = (Bits *)scratch->masks + feature->first_mask;
        if (feature->kind <= RANKED) mask_thresholds(forest, feature, scratch->bins, masks);
        else mask_sets(forest, feature, scratch->bins, masks);
    }
}

INLINE Bits *bits_in(void *vectors, size_t bytes) { return (Bits *)((char *)vectors + bytes); }

INLINE void cut_tree(const Forest *forest, const Tree *tree, void *masks, Bits *reached) {
    reached[0] = bits_of(UINT64_MAX);
    for (size_t past = 0; past < 8; past++) reached[tree->leaves + past] = bits_of(0);
    const Cut *cut = forest->cuts + tree->first_cut;
    for (const Cut *end = cut + tree->leaves - 1; cut < end; cut++) {
        Bits right = bits_and(*bits_in(reached, cut->low), *bits_in(masks, cut->mask));
        *bits_in(reached, cut->middle) = bits_or(*bits_in(reached, cut->high), right);
    }
}

INLINE Bits gray_bit(const Bits *reached, size_t leaves, size_t value) {
    Bits bit = bits_of(0);
    for (size_t leaf = value; leaf < leaves; leaf += 2 * value) bit = bits_xor(bit, reached[leaf]);
    return bit;
}

INLINE void exchange(Bits *a, Bits *b, int places, uint64_t pattern) {
    Bits changed = bits_and(bits_xor(bits_right(*a, places), *b), bits_of(pattern));
    *b = bits_xor(*b, changed);
    *a = bits_xor(*a, bits_left(changed, places));
}

/* From eight vectors of one bit for each row, to one byte for each row. */
INLINE void transpose(Bits *bits, Bits *bytes) {
    for (int pair = 0; pair < 4; pair++)
        exchange(&bits[2 * pair], &bits[2 * pair + 1], 1, 0x5555555555555555);
    for (int pair = 0; pair < 4; pair++)
        exchange(&bits[pair + (pair & 2)], &bits[pair + (pair & 2) + 2], 2, 0x3333333333333333);
    for (int pair = 0; pair < 4; pair++)
        exchange(&bits[pair], &bits[pair + 4], 4, 0x0f0f0f0f0f0f0f0f);
    for (int index = 0; index < 8; index++) bytes[index] = bits[index];
}

static void low_bytes(const Bits *reached, size_t leaves, Bits *bytes) {
    Bits bits[8] = {bits_of(0), bits_of(0), bits_of(0)};
    for (const Bits *next = reached; next < reached + leaves; next += 8) {
        Bits odd = bits_xor(bits_xor(next[1], next[3]), bits_xor(next[5], next[7]));
        bits[0] = bits_xor(bits[0], odd);
        bits[1] = bits_xor(bits[1], bits_xor(next[2], next[6]));
        bits[2] = bits_xor(bits[2], next[4]);
    }
    for (int bit = 3; bit < 8; bit++) bits[bit] = gray_bit(reached, leaves, (size_t)1 << bit);
    transpose(bits, bytes);
}

static void high_bytes(const Bits *reached, size_t leaves, Bits *bytes) {
    Bits bits[8];
    for (int bit = 0; bit < 8; bit++) bits[bit] = gray_bit(reached, leaves, (size_t)256 << bit);
    transpose(bits, bytes);
}

static bool can_add_coded(const Forest *forest, const Tree *trees) {
    const Tree *end = trees + TREES_AT_ONCE;
    if (forest->width > 1 || keeps_extreme(forest) || end > forest->trees + forest->tree_count)
        return false;
    for (const Tree *tree = trees; tree < end; tree++)
        if (tree->target != trees->target || tree->leaves > 256) return false;
    return true;
}

static void slice(const Forest *forest, const void *values, size_t rows, size_t columns,
                  Scratch *scratch) {
    make_masks(forest, values, rows, columns, scratch);
    Bits codes[TREES_AT_ONCE][8], *reached = scratch->reached;
    for (const Tree *tree = forest->trees; tree < forest->trees + forest->tree_count;) {
        bool together = can_add_coded(forest, tree);
        int count = together ? TREES_AT_ONCE : 1;
        for (int index = 0; index < count; index++) {
            cut_tree(forest, tree + index, scratch->masks, reached);
            low_bytes(reached, tree[index].leaves, codes[index]);
        }
        const uint8_t *low = (const uint8_t *)codes[0], *high = (const uint8_t *)codes[1];
        if (together) {
            SUMS(add_coded, forest, tree, (const uint8_t *)codes, rows, scratch->sums);
        } else {
            uint32_t places[BLOCK_ROWS], first = tree->first_leaf, width = forest->width;
            high_bytes(reached, tree->leaves, codes[1]);
            for (size_t row = 0; row < rows; row++)
                places[row] = first + (uint32_t)(low[row] | high[row] << 8) * width;
            SUMS(add_leaves, forest, tree, 1, places, rows, scratch->sums);
        }
        tree += count;
    }
}
