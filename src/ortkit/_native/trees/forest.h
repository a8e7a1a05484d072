/* Tree ensembles: plan one once, then score rows with it. Nothing here knows Python or the engine.
 *
 *   structure.c  checks that the nodes form trees, and puts every split in one form
 *   features.c   sorts the splits by the feature that they test
 *   planner.c    lays the trees out, and decides from how many rows on slicing pays
 *   kernel.h     finds and adds up the leaves: walk.h, slices.h and sums.h
 *   baseline.c, avx2.c  build that kernel for each instruction set
 *   scores.c     turns the sums into scores and labels
 *
 * Results are the engine's, bit for bit. So sums are made in tree order, in the engine's precision,
 * and nothing here may be built with fused multiply-adds or "fast" maths. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* These four are numbered as the engine numbers them in opset 5. */
typedef enum { INPUT_FLOAT = 1, INPUT_INT32 = 6, INPUT_INT64 = 7, INPUT_DOUBLE = 11 } Input;
typedef enum { LEQ, LT, GTE, GT, EQ, NEQ, MEMBER, LEAF } Mode;
typedef enum { AVERAGE, SUM, MINIMUM, MAXIMUM } Aggregate;
typedef enum { UNCHANGED, LOGISTIC, SOFTMAX, SOFTMAX_ZERO, PROBIT } Transform;

typedef struct {
    double value;    /* a threshold; for MEMBER, where its set starts among the members */
    int32_t column;
    int32_t yes, no; /* the children; for a leaf, where its weights start and end */
    uint8_t mode, missing_is_yes;
} Node;

typedef struct {
    double value;
    int32_t target;
} Weight;

/* What becomes of the sums. */
typedef struct {
    int targets;
    Aggregate aggregate;
    Transform transform;
    bool classifies;
    bool one_sum;      /* two classes, and all weights are for one of them */
    bool none_negative;
    bool keeps_type;   /* scores have the type of the input, and are not always floats */
    const double *bases;
    size_t base_count;
} Scoring;

/* A model's node, as arrays. Planning checks every index in them. */
typedef struct {
    const Node *nodes;
    const int32_t *roots;
    const Weight *weights;
    const double *members; /* sets of integers, each ended by NaN */
    size_t node_count, root_count, weight_count, member_count;
    Input input;
    Input precision; /* FLOAT or DOUBLE if the model gives its numbers a type, or else 0 */
    Scoring scoring;
} Ensemble;

typedef struct Forest Forest;

/* Rows are best split among threads in multiples of this. */
enum { BLOCK_ROWS = 256 };

/* Rows to score, and the places for their results. */
typedef struct {
    const void *values;
    size_t rows, columns;
    void *scores;
    int64_t *classes; /* for a classifier: the number of each row's class */
} Batch;

/* What a test may force. The results are the same. */
typedef struct {
    int level;       /* the widest instructions to use: 0 for the baseline's, 1 for AVX2 */
    int sliced_from; /* the fewest rows to slice; 0 leaves it to the planner */
} Method;

/* NULL for an ensemble that is best left to the engine, with the reason in `refusal`. */
Forest *forest_plan(const Ensemble *ensemble, Method method, const char **refusal);
void forest_free(Forest *forest);

size_t forest_columns(const Forest *forest);
double forest_nanoseconds(const Forest *forest, size_t rows);
/* How many rows one thread should take, of these rows and threads. */
size_t forest_share(const Forest *forest, size_t rows, size_t threads);

/* A call needs scratch memory to itself: this many bytes, zeroed before their first use. */
size_t forest_scratch_bytes(const Forest *forest);
void forest_score(const Forest *forest, const Batch *batch, size_t first, size_t end,
                  void *scratch);
