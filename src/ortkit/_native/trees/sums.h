/* Add up leaves, in the order of their trees. kernel.h includes this for each type `Real`. */

static void FOR_REAL(clear_sums)(const Forest *forest, size_t rows, void *memory) {
    size_t count = rows * (forest->width > 1 ? forest->width : (size_t)forest->scoring.targets);
    Real *sums = memory, start = (Real)untouched(forest);
    for (size_t index = 0; index < count; index++) sums[index] = start;
}

INLINE Real FOR_REAL(combine)(Real sum, Real weight, bool extreme) {
    return !extreme ? sum + weight : isnan(sum) || weight < sum ? weight : sum;
}

INLINE void FOR_REAL(add_numbers)(const Real *leaves, const uint32_t *places, size_t trees,
                                  size_t rows, Real *restrict sums, bool extreme) {
    for (size_t row = 0; row < rows; row++) {
        Real sum = sums[row];
        for (size_t tree = 0; tree < trees; tree++)
            sum = FOR_REAL(combine)(sum, leaves[places[tree * rows + row]], extreme);
        sums[row] = sum;
    }
}

INLINE void FOR_REAL(add_vectors)(const Real *restrict leaves, const uint32_t *places, size_t trees,
                                  size_t rows, size_t width, Real *restrict sums, bool extreme) {
    for (size_t tree = 0; tree < trees; tree++)
        for (size_t row = 0; row < rows; row++) {
            const Real *leaf = leaves + places[tree * rows + row];
            Real *sum = sums + row * width;
            for (const Real *end = leaf + width; leaf < end;
                 leaf += ADDED_AT_ONCE, sum += ADDED_AT_ONCE)
                for (int index = 0; index < ADDED_AT_ONCE; index++)
                    sum[index] = FOR_REAL(combine)(sum[index], leaf[index], extreme);
        }
}

/* `places` is [tree][row], for `count` trees that have the same target. */
static void FOR_REAL(add_leaves)(const Forest *forest, const Tree *trees, size_t count,
                                 const uint32_t *places, size_t rows, void *memory) {
    const Real *leaves = forest->leaves;
    Real *sums = (Real *)memory + trees->target * rows;
    size_t width = forest->width;
    if (keeps_extreme(forest) && width == 1)
        FOR_REAL(add_numbers)(leaves, places, count, rows, sums, true);
    else if (keeps_extreme(forest))
        FOR_REAL(add_vectors)(leaves, places, count, rows, width, sums, true);
    else if (width == 1) FOR_REAL(add_numbers)(leaves, places, count, rows, sums, false);
    else if (width == 4) FOR_REAL(add_vectors)(leaves, places, count, rows, 4, sums, false);
    else if (width == 8) FOR_REAL(add_vectors)(leaves, places, count, rows, 8, sums, false);
    else FOR_REAL(add_vectors)(leaves, places, count, rows, width, sums, false);
}

/* The usual case for boosted trees: a sum, one number for each leaf, and a byte for each row. */
static void FOR_REAL(add_coded)(const Forest *forest, const Tree *trees, const uint8_t *codes,
                                size_t rows, void *memory) {
    const Real *leaves[TREES_AT_ONCE];
    for (int tree = 0; tree < TREES_AT_ONCE; tree++)
        leaves[tree] = (const Real *)forest->leaves + trees[tree].first_leaf;
    Real *restrict sums = (Real *)memory + trees->target * rows;
    for (size_t row = 0; row < rows; row++) {
        Real sum = sums[row];
        for (int tree = 0; tree < TREES_AT_ONCE; tree++)
            sum += leaves[tree][codes[tree * BLOCK_ROWS + row]];
        sums[row] = sum;
    }
}

#undef Real
#undef FOR_REAL
