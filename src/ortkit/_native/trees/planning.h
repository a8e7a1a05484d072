/* What the steps of planning share. Each returns NULL, or why the engine should keep the node. */
#pragma once

#include <stdlib.h>

#include "layout.h"

#define NO_MEMORY "there is not enough memory"
#define ALLOCATE(pointer, count) ((pointer) = calloc((size_t)(count) + 1, sizeof *(pointer)))

/* A split or a leaf. A tree's branches lie together, level by level. */
typedef struct {
    const Node *node;
    uint32_t links;        /* how many nodes a chain of EQ has, through their `no` */
    uint32_t left;         /* the right child follows it; 0 for a leaf */
    uint32_t first_leaf, leaves; /* counted from the tree's left */
    uint16_t depth;
    bool missing_right;
    /* From features.c: */
    int32_t threshold;
    uint32_t slot, mask;
} Branch;

typedef struct {
    const Ensemble *ensemble;
    Branch *branches;
    uint32_t branch_count;
    uint32_t *starts; /* each tree's first branch, and the end of the last */
    Forest *forest;
} Planning;

const char *find_branches(Planning *planning);
const char *find_features(Planning *planning);
