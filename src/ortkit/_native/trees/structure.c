/* Check that the nodes form trees, and list their branches.
 *
 * Converters write a set of categories as a chain of EQ nodes, whose `yes` is one shared subtree or
 * copies of one. Such a chain becomes one branch. */
#include "planning.h"

enum { MOST_DEPTH = 1000, MOST_NODES = 1 << 28 };

static bool is_chained(const Node *node, const Node *next) {
    return node->mode == EQ && next->mode == EQ && node->column == next->column;
}

static const char *check_set(const Ensemble *ensemble, double start) {
    if (!(start >= 0 && start < (double)ensemble->member_count)) return "a set is missing";
    size_t end = (size_t)start;
    for (; end < ensemble->member_count && !isnan(ensemble->members[end]); end++) {
        double member = ensemble->members[end];
        if (fabs(member) >= 2147483648.0 || member != floor(member))
            return "a large set has a member that is not a 32-bit integer";
    }
    return end == (size_t)start || end == ensemble->member_count ? "a set is cut short" : NULL;
}

static const char *check_node(const Ensemble *ensemble, const Node *node) {
    if (node->mode > LEAF || node->column < 0) return "a node has no valid mode or feature";
    if (node->mode == LEAF) {
        bool fits = 0 <= node->yes && node->yes <= node->no;
        return fits && (size_t)node->no <= ensemble->weight_count ? NULL : "a weight is missing";
    }
    if ((size_t)node->yes >= ensemble->node_count || (size_t)node->no >= ensemble->node_count)
        return "a node's child is missing";
    if (isnan(node->value)) return "a threshold is NaN";
    return node->mode == MEMBER ? check_set(ensemble, node->value) : NULL;
}

/* Each node must be reached exactly once, but for the subtree that the links of a chain share. */
static const char *check_trees(const Ensemble *ensemble, int32_t *queue, bool *seen) {
    size_t count = 0;
#define REACH(index)                                                                               \
    do {                                                                                           \
        if (seen[index]) return "its trees share a node, or have a cycle";                         \
        seen[queue[count++] = index] = true;                                                       \
    } while (0)
    for (size_t tree = 0; tree < ensemble->root_count; tree++) {
        if ((size_t)ensemble->roots[tree] >= ensemble->node_count) return "a root is missing";
        REACH(ensemble->roots[tree]);
    }
    for (size_t done = 0; done < count; done++) {
        const Node *node = &ensemble->nodes[queue[done]];
        const char *refusal = check_node(ensemble, node);
        if (refusal) return refusal;
        if (node->mode == LEAF) continue;
        const Node *next = &ensemble->nodes[node->no];
        REACH(node->no);
        if (!is_chained(node, next) || next->yes != node->yes) REACH(node->yes);
    }
#undef REACH
    return count == ensemble->node_count ? NULL : "no root leads to some of its nodes";
}

/* The engine takes subtrees for copies on less evidence than this: it looks at neither the side for
 * NaN, nor targets, nor any weight but a leaf's first. If only those differ, they are SIMILAR. */
typedef enum { DIFFERENT, SIMILAR, COPIES } Likeness;

static Likeness compare_leaves(const Ensemble *ensemble, const Node *one, const Node *other) {
    const Weight *a = ensemble->weights + one->yes, *b = ensemble->weights + other->yes;
    int32_t count = one->no - one->yes;
    if (!count || other->no == other->yes) return SIMILAR;
    if (a->value != b->value) return DIFFERENT;
    if (count != other->no - other->yes) return SIMILAR;
    for (; count--; a++, b++)
        if (memcmp(&a->value, &b->value, sizeof a->value) || a->target != b->target) return SIMILAR;
    return COPIES;
}

/* `budget` bounds the work for the whole forest. Once that is spent, nothing is certain. */
static Likeness compare(const Ensemble *ensemble, int32_t a, int32_t b, int depth,
                        int64_t *budget) {
    Likeness likeness = COPIES;
    while (a != b) {
        const Node *one = &ensemble->nodes[a], *other = &ensemble->nodes[b];
        if (depth > MOST_DEPTH || --*budget < 0) return SIMILAR;
        if (one->mode != other->mode || one->column != other->column || one->value != other->value)
            return DIFFERENT;
        bool is_leaf = one->mode == LEAF;
        Likeness below = is_leaf ? compare_leaves(ensemble, one, other)
                                 : compare(ensemble, one->yes, other->yes, depth + 1, budget);
        if (below < likeness) likeness = below;
        if (is_leaf || likeness == DIFFERENT) break;
        if (one->missing_is_yes != other->missing_is_yes) likeness = SIMILAR;
        a = one->no, b = other->no;
    }
    return likeness;
}

/* Follow a chain to its last link. NULL if the engine might fold it to something that it is not. */
static const Node *fold(const Ensemble *ensemble, Branch *branch, bool *missing_is_yes,
                        int64_t *budget) {
    const Node *link = branch->node;
    for (const Node *next; is_chained(link, next = &ensemble->nodes[link->no]); link = next) {
        Likeness likeness = compare(ensemble, link->yes, next->yes, 0, budget);
        if (likeness == DIFFERENT) break;
        /* It folds small categories into a link that sends NaN on, and forgets their side. */
        if (!link->missing_is_yes && next->missing_is_yes && !*missing_is_yes) return NULL;
        if (likeness == SIMILAR) return NULL;
        /* It gives the weights of the copies that it drops to its first node, if that is a leaf. */
        if (link->yes != next->yes && ensemble->nodes[ensemble->roots[0]].mode == LEAF) return NULL;
        *missing_is_yes |= next->missing_is_yes;
        branch->links++;
    }
    return link;
}

static const char *add_tree(Planning *planning, int32_t root, int64_t *budget) {
    const Ensemble *ensemble = planning->ensemble;
    Branch *branches = planning->branches;
    uint32_t first = planning->branch_count, count = first;
    branches[count++].node = &ensemble->nodes[root];
    for (Branch *branch = branches + first; branch < branches + count; branch++) {
        const Node *node = branch->node;
        if (node->mode == LEAF) continue;
        if (branch->depth == MOST_DEPTH) return "a tree is over 1,000 levels deep";
        bool missing_is_yes = node->missing_is_yes || node->mode == NEQ;
        branch->links = 1;
        const Node *last = fold(ensemble, branch, &missing_is_yes, budget);
        if (!last) return "the engine may merge splits on categories that are not quite the same";
        bool yes_right = node->mode != LEQ && node->mode != LT && node->mode != NEQ;
        branch->missing_right = missing_is_yes == yes_right;
        branch->left = count;
        branches[count + yes_right].node = &ensemble->nodes[node->yes];
        branches[count + !yes_right].node = &ensemble->nodes[last->no];
        branches[count].depth = branches[count + 1].depth = branch->depth + 1;
        count += 2;
    }
    for (uint32_t index = count; index-- > first;) {
        const Branch *left = &branches[branches[index].left];
        branches[index].leaves = branches[index].left ? left[0].leaves + left[1].leaves : 1;
    }
    for (Branch *branch = branches + first; branch < branches + count; branch++) {
        if (!branch->left) continue;
        Branch *left = &branches[branch->left];
        left[0].first_leaf = branch->first_leaf;
        left[1].first_leaf = branch->first_leaf + left[0].leaves;
    }
    planning->branch_count = count;
    return NULL;
}

const char *find_branches(Planning *planning) {
    const Ensemble *ensemble = planning->ensemble;
    if (!ensemble->root_count) return "it has no trees";
    if (ensemble->node_count > MOST_NODES || ensemble->member_count > MOST_NODES)
        return "it has too many nodes";
    int32_t *queue;
    bool *seen;
    ALLOCATE(queue, ensemble->node_count);
    ALLOCATE(seen, ensemble->node_count);
    const char *refusal = queue && seen ? check_trees(ensemble, queue, seen) : NO_MEMORY;
    free(queue);
    free(seen);
    if (refusal) return refusal;

    if (!ALLOCATE(planning->branches, ensemble->node_count) ||
        !ALLOCATE(planning->starts, ensemble->root_count))
        return NO_MEMORY;
    int64_t budget = 64 * (int64_t)ensemble->node_count;
    for (size_t tree = 0; !refusal && tree < ensemble->root_count; tree++) {
        refusal = add_tree(planning, ensemble->roots[tree], &budget);
        planning->starts[tree + 1] = planning->branch_count;
    }
    return refusal;
}
