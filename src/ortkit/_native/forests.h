/* What forests.c, the Python type, shares with forest_op.c, the custom op. */
#pragma once
#include <stdio.h>

#include "native.h"
#include "trees/forest.h"

enum { KEPT_SCRATCHES = 64 };

/* One node of the model. */
typedef struct {
    struct Forests *owner;
    Ensemble ensemble; /* its arrays go when the load ends */
    PyObject *arrays;
    PyObject *labels; /* an array of int64, a tuple of bytes, or None */
    const int64_t *numbers;
    const char **names;
    Forest *forest;
    bool in_use, is_misfed;
    void *scratches[KEPT_SCRATCHES];
} TreeNode;

/* `OrtCustomOp` up to version 17, and what ortkit needs to answer for it. */
typedef struct TreeOp TreeOp;
struct TreeOp {
    uint32_t version;
    void *CreateKernel;
    const char *(*GetName)(const TreeOp *);
    const char *(*GetExecutionProviderType)(const TreeOp *);
    int (*GetInputType)(const TreeOp *, size_t);
    size_t (*GetInputTypeCount)(const TreeOp *);
    int (*GetOutputType)(const TreeOp *, size_t);
    size_t (*GetOutputTypeCount)(const TreeOp *);
    void *KernelCompute;
    void (*KernelDestroy)(void *);
    int (*GetInputCharacteristic)(const TreeOp *, size_t);
    int (*GetOutputCharacteristic)(const TreeOp *, size_t);
    int (*GetInputMemoryType)(const TreeOp *, size_t);
    int (*GetVariadicInputMinArity)(const TreeOp *);
    int (*GetVariadicInputHomogeneity)(const TreeOp *);
    int (*GetVariadicOutputMinArity)(const TreeOp *);
    int (*GetVariadicOutputHomogeneity)(const TreeOp *);
    OrtStatus *(*CreateKernelV2)(const TreeOp *, const void *, void *, void **);
    OrtStatus *(*KernelComputeV2)(TreeNode *, void *);
    OrtStatus *(*InferOutputShapeFn)(const TreeOp *, void *);
    int (*GetStartVersion)(const TreeOp *);
    int (*GetEndVersion)(const TreeOp *);

    struct Forests *owner;
    TreeOp *next;
    char name[48];
    int input, label, score; /* element types; `label` is 0 unless it classifies */
};

typedef struct Forests {
    PyObject_HEAD
    Engine *engine;
    Method method;
    size_t threads;
    TreeNode **nodes;
    size_t node_count;
    TreeOp *ops;
} Forests;

void tree_op_fill(TreeOp *op, bool infers_shapes);
