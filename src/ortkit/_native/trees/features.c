/* Sort the splits by feature, and give each its threshold or set, its slot and its mask. */
#include "planning.h"

typedef struct {
    uint64_t feature; /* the kind, then the column */
    int64_t bound;    /* the highest key that goes left */
    uint32_t branch;
    bool missing_right;
} Split;

/* How much of each of the forest's arrays is filled. */
typedef struct {
    uint32_t bounds, buckets, fences, sets;
    uint64_t set_bits;
} Filled;

static Split split_of(const Planning *planning, uint32_t index) {
    const Branch *branch = &planning->branches[index];
    const Node *node = branch->node;
    Kind kind = planning->ensemble->input == INPUT_FLOAT ? PLAIN : RANKED;
    if (node->mode >= EQ) kind = node->mode == MEMBER ? TRUNCATED : EXACT;
    int64_t bound = wide_key(node->value);
    if (kind == PLAIN) {
        float threshold = (float)node->value;
        bound = key_of_bits(bits_at(&threshold), 0);
    }
    bound -= node->mode == LT || node->mode == GTE;
    return (Split){(uint64_t)kind << 32 | (uint32_t)node->column, bound, index,
                   branch->missing_right};
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int order_splits(const void *one, const void *other) {
    const Split *a = one, *b = other;
    if (a->feature != b->feature) return ORDER(a->feature, b->feature);
    return a->bound != b->bound ? ORDER(a->bound, b->bound) : a->missing_right - b->missing_right;
}

static int order_keys(const void *a, const void *b) {
    return ORDER(*(const int64_t *)a, *(const int64_t *)b);
}

static uint32_t add_slot(Forest *forest, const Feature *feature, int32_t missing) {
    uint32_t index = (uint32_t)(feature - forest->features);
    forest->slots[forest->slot_count++] = (Slot){index, feature->column, missing};
    if (feature->kind == PLAIN) forest->first_searched_slot = forest->slot_count;
    if (feature->kind <= RANKED) forest->first_set_slot = forest->slot_count;
    return forest->slot_count - 1;
}

/* A threshold that sends NaN both ways stands twice, so that each bound has one mask. */
static void add_thresholds(Planning *planning, Feature *feature, const Split *split,
                           const Split *end) {
    Forest *forest = planning->forest;
    uint32_t slots[2] = {0, 0};
    for (const Split *first = split; split < end; split++) {
        bool right = split->missing_right;
        if (split == first || order_splits(split - 1, split)) {
            forest->missing_right[feature->first_mask + feature->count] = right;
            forest->bounds[feature->first + feature->count++] = split->bound;
        }
        if (!slots[right]) slots[right] = add_slot(forest, feature, right ? INT32_MAX : INT32_MIN);
        Branch *branch = &planning->branches[split->branch];
        branch->slot = slots[right];
        branch->mask = feature->first_mask + feature->count - 1;
        branch->threshold = (int32_t)(feature->kind == PLAIN ? split->bound : feature->count - 1);
    }
    feature->masks = feature->count;
}

static float float_of(int64_t key) {
    if (key < -FLOAT_INFINITY_BITS) return -INFINITY;
    uint32_t bits = key < 0 ? (uint32_t)-key | 1u << 31 : (uint32_t)key;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Even buckets, between the thresholds near each end: outliers would leave the rest in a few. */
static void add_buckets(Forest *forest, Feature *feature, Filled *filled) {
    const int64_t *bounds = forest->bounds + feature->first;
    uint32_t count = feature->count, margin = count > 8 ? 3 + count / 512 : 0;
    feature->last_bucket = count <= SEARCHED_AT_ONCE ? 0 : count < 1 << 22 ? 2 * count : 1 << 23;
    feature->low = float_of(bounds[margin]);
    float last = (float)feature->last_bucket;
    feature->scale = last / (float_of(bounds[count - 1 - margin]) - feature->low);
    if (!isfinite(feature->low) || !isfinite(feature->scale)) feature->low = feature->scale = 0;

    uint32_t *buckets = forest->buckets + (feature->first_bucket = filled->buckets), at = 0;
    feature->window = SEARCHED_AT_ONCE;
    for (uint32_t bucket = 0; bucket <= feature->last_bucket; bucket++) {
        buckets[bucket] = at;
        while (at < count && (uint32_t)bucket_of(float_of(bounds[at]), feature->low, feature->scale,
                                                 last) <= bucket)
            at++;
        while (at - buckets[bucket] > feature->window) feature->window *= 2;
    }
    int32_t *fences = forest->fences + (feature->first_fence = filled->fences);
    for (at = 0; at < count + feature->window; at++)
        fences[at] = at < count ? (int32_t)bounds[at] : INT32_MAX;
    filled->buckets += feature->last_bucket + 1;
    filled->fences += at;
}

/* Write out the keys of a branch's categories, and return how many there are. */
static uint32_t list_members(const Ensemble *ensemble, const Branch *branch, int64_t *keys) {
    const Node *node = branch->node;
    uint32_t count = 0;
    if (node->mode == MEMBER)
        for (const double *member = ensemble->members + (size_t)node->value; !isnan(*member);)
            keys[count++] = wide_key(*member++);
    else
        for (; count < branch->links; node = &ensemble->nodes[node->no])
            keys[count++] = wide_key(node->value);
    return count;
}

/* `keys` has room for the members of any one branch. */
static const char *add_sets(Planning *planning, Feature *feature, const Split *first,
                            const Split *end, Filled *filled, int64_t *keys) {
    const Ensemble *ensemble = planning->ensemble;
    Forest *forest = planning->forest;
    int64_t *categories = forest->bounds + feature->first;
    uint32_t listed = 0;
    for (const Split *split = first; split < end; split++)
        listed += list_members(ensemble, &planning->branches[split->branch], categories + listed);
    qsort(categories, listed, sizeof *categories, order_keys);
    for (uint32_t index = 0; index < listed; index++)
        if (!index || categories[index] != categories[index - 1])
            categories[feature->count++] = categories[index];

    feature->masks = (uint32_t)(end - first);
    feature->first_set = filled->sets;
    uint32_t slot = add_slot(forest, feature, 0), size = FIRST_CATEGORY + feature->count;
    uint64_t start = filled->set_bits, bits = start + (uint64_t)feature->masks * size;
    if (bits > INT32_MAX ||
        bits > (1 << 24) + 512 * (ensemble->node_count + ensemble->member_count))
        return "it has too many categories";
    uint8_t *set_bits = realloc(forest->set_bits, bits / 8 + 1);
    if (!set_bits) return NO_MEMORY;
    forest->set_bits = set_bits;
    memset(set_bits + (start + 7) / 8, 0, bits / 8 + 1 - (start + 7) / 8);
    filled->set_bits = bits;

    for (const Split *split = first; split < end; split++, start += size) {
        Branch *branch = &planning->branches[split->branch];
        branch->slot = slot;
        branch->mask = feature->first_mask + (uint32_t)(split - first);
        branch->threshold = (int32_t)start;
        uint32_t *set = forest->sets + filled->sets, count = list_members(ensemble, branch, keys);
        for (uint32_t index = 0; index < count; index++)
            set[1 + index] = FIRST_CATEGORY + rank_of(forest, feature, keys[index]);
        if (branch->missing_right) set[++count] = MISSING_CATEGORY;
        filled->sets += 1 + (set[0] = count);
        for (; count; count--) set_bits[(start + set[count]) / 8] |= 1 << (start + set[count]) % 8;
    }
    return NULL;
}

static const char *add_features(Planning *planning, const Split *splits, const Split *all_end,
                                int64_t *keys) {
    Forest *forest = planning->forest;
    Filled filled = {0};
    forest->slots[0].missing = INT32_MIN;
    forest->slot_count = forest->first_searched_slot = forest->first_set_slot = 1;
    for (const Split *first = splits, *end = splits; first < all_end; first = end) {
        while (end < all_end && end->feature == first->feature) end++;
        Feature *feature = &forest->features[forest->feature_count++];
        *feature = (Feature){.kind = (Kind)(first->feature >> 32),
                             .column = (uint32_t)first->feature,
                             .first = filled.bounds,
                             .first_mask = forest->mask_count};
        const char *refusal = NULL;
        if (feature->kind <= RANKED) add_thresholds(planning, feature, first, end);
        else refusal = add_sets(planning, feature, first, end, &filled, keys);
        if (refusal) return refusal;
        if (feature->kind == PLAIN) add_buckets(forest, feature, &filled);
        filled.bounds += feature->count;
        forest->mask_count += feature->masks;
        if (feature->count + 2 > forest->most_bins) forest->most_bins = feature->count + 2;
    }
    while ((forest->slot_count - 1) >> forest->slot_bits) forest->slot_bits++;
    return NULL;
}

const char *find_features(Planning *planning) {
    const Ensemble *ensemble = planning->ensemble;
    Forest *forest = planning->forest;
    Split *splits;
    if (!ALLOCATE(splits, planning->branch_count / 2)) return NO_MEMORY;
    size_t count = 0, features = 0, members = 0;
    for (uint32_t index = 0; index < planning->branch_count; index++) {
        const Branch *branch = &planning->branches[index];
        if (!branch->left) continue;
        splits[count++] = split_of(planning, index);
        if (branch->node->mode == MEMBER)
            for (size_t at = (size_t)branch->node->value; !isnan(ensemble->members[at]); at++)
                members++;
        else if (branch->node->mode >= EQ) members += branch->links;
    }
    qsort(splits, count, sizeof *splits, order_splits);
    for (size_t index = 0; index < count; index++)
        features += !index || splits[index].feature != splits[index - 1].feature;

    /* These are upper bounds. Memory that is never written costs nothing. */
    int64_t *keys = NULL;
    bool allocated = members <= ensemble->node_count + ensemble->member_count &&
                     ALLOCATE(keys, members) && ALLOCATE(forest->features, features) &&
                     ALLOCATE(forest->slots, 2 * features) &&
                     ALLOCATE(forest->bounds, count + members) &&
                     ALLOCATE(forest->missing_right, count) &&
                     ALLOCATE(forest->buckets, 2 * count + features) &&
                     ALLOCATE(forest->fences, 3 * count + SEARCHED_AT_ONCE * features) &&
                     ALLOCATE(forest->sets, members ? 2 * count + members : 0);
    const char *refusal =
        allocated ? add_features(planning, splits, splits + count, keys) : NO_MEMORY;
    free(keys);
    free(splits);
    return refusal;
}
