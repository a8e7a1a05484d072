/* Lay the trees out for the walk and for slices, and weigh one against the other. */
#include "planning.h"

#if defined(HAS_AVX2_BUILD) && defined(_MSC_VER)
#include <intrin.h>
#endif

enum { MOST_TARGETS = 1 << 16 };

/* Rough nanoseconds. Only their ratios decide anything. */
static const double ENGINE_STEP = 3.0, STEP = 0.8, PLAIN_KEY = 0.5, SEARCH = 6.0, PLAIN_BIN = 2.2,
                    CUT = 1.2, MASK = 0.7, CODES = 12.0, ADDITION = 0.4;

static Kernel *best_kernel(void) {
#if defined(HAS_AVX2_BUILD) && defined(_MSC_VER)
    int basic[4], extended[4];
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    bool saved_by_system = basic[2] & 1 << 27 && basic[2] & 1 << 28 && (_xgetbv(0) & 6) == 6;
    if (saved_by_system && extended[1] & 1 << 5 && extended[1] & 1 << 8) return kernel_avx2;
#elif defined(HAS_AVX2_BUILD)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) return kernel_avx2;
#endif
    return kernel_baseline;
}

/* Give each tree the target of its weights, and the forest a width if any tree has several. */
static const char *find_targets(const Planning *planning, uint32_t *targets, uint32_t *last_leaf) {
    const Ensemble *ensemble = planning->ensemble;
    Forest *forest = planning->forest;
    uint32_t count = (uint32_t)ensemble->scoring.targets;
    forest->width = 1;
    for (size_t tree = 0; tree < ensemble->root_count; tree++) {
        bool has_target = false;
        for (uint32_t index = planning->starts[tree]; index < planning->starts[tree + 1]; index++) {
            const Node *leaf = planning->branches[index].node;
            if (leaf->mode != LEAF) continue;
            /* The engine would take such a leaf's threshold for its weight. */
            if (count == 1 && leaf->yes == leaf->no) return "a leaf has no weight";
            for (const Weight *weight = ensemble->weights + leaf->yes;
                 weight < ensemble->weights + leaf->no; weight++) {
                uint32_t target = (uint32_t)weight->target;
                if (target >= count || isnan(weight->value)) return "a weight is not valid";
                if (last_leaf[target] == index + 1) return "a leaf has two weights for one target";
                last_leaf[target] = index + 1;
                if (has_target && target != targets[tree])
                    forest->width = (count + ADDED_AT_ONCE - 1) / ADDED_AT_ONCE * ADDED_AT_ONCE;
                targets[tree] = target;
                has_target = true;
            }
        }
    }
    return NULL;
}

static void set_leaf_value(Forest *forest, size_t index, double value) {
    if (forest->input == INPUT_DOUBLE) ((double *)forest->leaves)[index] = value;
    else ((float *)forest->leaves)[index] = (float)value;
}

static void add_leaf(const Planning *planning, const Node *leaf, uint32_t place) {
    Forest *forest = planning->forest;
    for (uint32_t index = 0; index < forest->width; index++)
        set_leaf_value(forest, place + index, untouched(forest));
    for (int32_t index = leaf->yes; index < leaf->no; index++) {
        Weight weight = planning->ensemble->weights[index];
        /* The greatest is found as the least of the negatives. */
        if (forest->scoring.aggregate == MAXIMUM) weight.value = -weight.value;
        if (!keeps_extreme(forest) && weight.value == 0) weight.value = 0;
        set_leaf_value(forest, place + (forest->width > 1 ? weight.target : 0), weight.value);
    }
}

static const char *add_branches(const Planning *planning, Tree *tree, uint32_t first,
                                uint32_t end) {
    Forest *forest = planning->forest;
    Step *step = forest->steps + tree->first_step;
    Cut *cut = forest->cuts ? forest->cuts + tree->first_cut : NULL;
    double depths = 0;
    for (uint32_t index = first; index < end; index++) {
        const Branch *branch = &planning->branches[index];
        uint32_t low = branch->first_leaf;
        if (!branch->left) {
            /* Slices give a leaf's number as a Gray code. */
            uint32_t place = tree->first_leaf + (cut ? low ^ low >> 1 : low) * forest->width;
            add_leaf(planning, branch->node, place);
            *step++ = (Step){(int32_t)place, 0};
            tree->depth = branch->depth;
            continue;
        }
        /* As if rows fell on all leaves alike. */
        depths += (double)branch->leaves / tree->leaves;
        uint64_t word = (uint64_t)(branch->left - index) << forest->slot_bits | branch->slot;
        if (word > UINT32_MAX) return "a tree is too wide for so many features";
        *step++ = (Step){branch->threshold, (uint32_t)word};
        uint32_t middle = planning->branches[branch->left + 1].first_leaf;
        uint32_t high = low + branch->leaves;
        if (cut)
            *cut++ = (Cut){(uint16_t)(low * VECTOR_BYTES), (uint16_t)(middle * VECTOR_BYTES),
                           (uint16_t)(high * VECTOR_BYTES), branch->mask * VECTOR_BYTES};
    }
    tree->usual_depth = (uint16_t)(depths + 0.5);
    return NULL;
}

/* Until its branches are added, a tree's `first_step` is its number in the model. */
static int order_trees(const void *one, const void *other) {
    const Tree *a = one, *b = other;
    if (a->target != b->target) return a->target < b->target ? -1 : 1;
    return a->first_step < b->first_step ? -1 : 1;
}

static uint32_t room_for(uint32_t leaves, bool sliced) {
    uint32_t room = 1;
    while (room < leaves) room *= 2;
    return sliced ? room : leaves;
}

static const char *add_trees(const Planning *planning, const uint32_t *targets) {
    Forest *forest = planning->forest;
    Tree *trees = ALLOCATE(forest->trees, forest->tree_count), *end;
    if (!trees) return NO_MEMORY;
    end = trees + forest->tree_count;
    for (uint32_t number = 0; number < forest->tree_count; number++) {
        uint32_t leaves = planning->branches[planning->starts[number]].leaves;
        uint32_t target = forest->width == 1 ? targets[number] : 0;
        trees[number] = (Tree){.first_step = number, .leaves = leaves, .target = target};
        if (leaves > forest->most_leaves) forest->most_leaves = leaves;
    }
    qsort(trees, forest->tree_count, sizeof *trees, order_trees);

    bool sliced = forest->most_leaves <= MOST_SLICED_LEAVES &&
                  forest->mask_count <= UINT32_MAX / VECTOR_BYTES;
    uint64_t values = 0;
    for (Tree *tree = trees; tree < end; tree++)
        values += (uint64_t)room_for(tree->leaves, sliced) * forest->width;
    if (values > INT32_MAX || values > 4096 + 32 * (uint64_t)planning->ensemble->weight_count)
        return "its leaves have weights for too few of its targets";
    forest->leaves = calloc(values, forest->input == INPUT_DOUBLE ? sizeof(double) : sizeof(float));
    if (!forest->leaves || !ALLOCATE(forest->steps, planning->branch_count) ||
        (sliced && !ALLOCATE(forest->cuts, planning->branch_count / 2)))
        return NO_MEMORY;

    const char *refusal = NULL;
    uint32_t steps = 0, cuts = 0, leaves = 0;
    for (Tree *tree = trees; !refusal && tree < end; tree++) {
        const uint32_t *span = planning->starts + tree->first_step;
        tree->first_step = steps, tree->first_cut = cuts, tree->first_leaf = leaves;
        refusal = add_branches(planning, tree, span[0], span[1]);
        steps += span[1] - span[0];
        cuts += tree->leaves - 1;
        leaves += room_for(tree->leaves, sliced) * forest->width;
    }
    return refusal;
}

/* A slice costs about the same for one row as for a whole block. A walk costs by the row. */
static const char *weigh(Forest *forest, Method method) {
    double steps = 0, cuts = 0, trees = forest->tree_count;
    for (const Tree *tree = forest->trees; tree < forest->trees + forest->tree_count; tree++)
        steps += tree->usual_depth + 1, cuts += tree->leaves - 1;
    double keys = PLAIN_KEY * forest->first_searched_slot +
                  SEARCH * (forest->slot_count - forest->first_searched_slot);
    forest->walked_row = keys + STEP * steps + ADDITION * trees;
    forest->sliced_block = CUT * cuts + MASK * forest->mask_count + CODES * trees;
    forest->sliced_row = ADDITION * trees;
    for (uint32_t index = 0; index < forest->feature_count; index++)
        forest->sliced_row += forest->features[index].kind == PLAIN ? PLAIN_BIN : SEARCH;
    double saved = forest->walked_row - forest->sliced_row;
    forest->sliced_from = SIZE_MAX;
    if (forest->cuts && method.sliced_from) forest->sliced_from = (size_t)method.sliced_from;
    else if (forest->cuts && saved * BLOCK_ROWS > forest->sliced_block)
        forest->sliced_from = (size_t)(forest->sliced_block / saved) + 1;
    /* The engine reads only the features on a row's path. */
    bool slower = keys > 20 + (ENGINE_STEP - STEP) * steps && !method.sliced_from;
    return slower ? "it has so many features for its trees that the engine is as fast" : NULL;
}

static const char *plan(Planning *planning, Method method) {
    const Ensemble *ensemble = planning->ensemble;
    const Scoring *scoring = &ensemble->scoring;
    Forest *forest = planning->forest;
    if (scoring->targets < 1 + scoring->classifies || scoring->targets > MOST_TARGETS)
        return "it has too few or too many targets";
    Input precision = ensemble->input == INPUT_DOUBLE ? INPUT_DOUBLE : INPUT_FLOAT;
    if (ensemble->precision && ensemble->precision != precision)
        return "its numbers have another type than its input";
#ifndef HAS_AVX2_BUILD
    /* These follow the engine on x86-64. On Arm its compiler may fuse a product in PROBIT, and it
     * looks NaN up in a large set as 0. */
    if (scoring->transform == PROBIT) return "PROBIT is rounded differently on this processor";
    for (size_t index = 0; index < ensemble->node_count; index++)
        if (ensemble->nodes[index].mode == MEMBER)
            return "large sets of categories are tested differently on this processor";
#endif
    double *bases;
    if (!ALLOCATE(bases, scoring->base_count + scoring->targets)) return NO_MEMORY;
    for (size_t index = 0; index < scoring->base_count; index++)
        bases[index] = scoring->bases[index];
    forest->scoring = *scoring;
    forest->scoring.bases = bases;
    forest->input = ensemble->input;
    forest->kernel = method.level ? best_kernel() : kernel_baseline;
    forest->tree_count = (uint32_t)ensemble->root_count;

    const char *refusal = find_branches(planning);
    if (refusal || (refusal = find_features(planning))) return refusal;
    /* The engine asks the input for the features that leaves name, too. */
    for (size_t index = 0; index < ensemble->node_count; index++)
        if ((uint32_t)ensemble->nodes[index].column >= forest->columns)
            forest->columns = (uint32_t)ensemble->nodes[index].column + 1;

    uint32_t *targets;
    if (!ALLOCATE(targets, ensemble->root_count + scoring->targets)) return NO_MEMORY;
    refusal = find_targets(planning, targets, targets + ensemble->root_count);
    if (!refusal) refusal = add_trees(planning, targets);
    free(targets);
    return refusal ? refusal : weigh(forest, method);
}

Forest *forest_plan(const Ensemble *ensemble, Method method, const char **refusal) {
    Planning planning = {.ensemble = ensemble, .forest = calloc(1, sizeof(Forest))};
    *refusal = planning.forest ? plan(&planning, method) : NO_MEMORY;
    free(planning.branches);
    free(planning.starts);
    if (!*refusal) return planning.forest;
    forest_free(planning.forest);
    return NULL;
}

void forest_free(Forest *forest) {
    if (!forest) return;
    void *parts[] = {(void *)forest->scoring.bases, forest->features, forest->bounds,
                     forest->missing_right, forest->buckets, forest->fences, forest->sets,
                     forest->set_bits, forest->slots, forest->trees, forest->steps, forest->cuts,
                     forest->leaves, forest};
    for (size_t index = 0; index < sizeof parts / sizeof *parts; index++) free(parts[index]);
}
