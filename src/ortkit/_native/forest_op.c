/* The custom op that stands in for a tree ensemble. Nothing here needs the GIL.
 *
 * Its one attribute, "forest", is the number of its node among the session's Forests. There is an
 * op for each type of input, and the engine picks one. */
#include "forests.h"

enum { STATUS_FAIL = 1, STATUS_INVALID_ARGUMENT = 2, STATUS_EXCEPTION = 6, ATTRIBUTE_INT = 1 };

/* ---- Running ---- */

typedef struct {
    TreeNode *node;
    Batch batch;
    size_t share;
    long taken, failures;
} Call;

/* Scratch memory is kept between calls, since a deep forest's takes longer to map than to use. */
static void *take_scratch(TreeNode *node) {
    for (int index = 0; index < KEPT_SCRATCHES; index++) {
        void *scratch = ATOMIC_EXCHANGE_POINTER(&node->scratches[index], NULL);
        if (scratch) return scratch;
    }
    return calloc(1, forest_scratch_bytes(node->forest));
}

static void keep_scratch(TreeNode *node, void *scratch) {
    for (int index = 0; scratch && index < KEPT_SCRATCHES; index++)
        scratch = ATOMIC_EXCHANGE_POINTER(&node->scratches[index], scratch);
    free(scratch);
}

/* A thread takes share after share, and so keeps one scratch, which stays in its own cache. */
static void score_shares(void *argument, size_t thread) {
    Call *call = argument;
    size_t first, rows = call->batch.rows;
    void *scratch = take_scratch(call->node);
    if (!scratch) ATOMIC_ADD(&call->failures, 1);
    while (scratch && (first = (size_t)ATOMIC_ADD(&call->taken, 1) * call->share) < rows) {
        size_t end = rows - first < call->share ? rows : first + call->share;
        forest_score(call->node->forest, &call->batch, first, end, scratch);
    }
    keep_scratch(call->node, scratch);
}

static OrtStatus *score(TreeNode *node, void *context, Batch batch) {
    Engine *engine = node->owner->engine;
    size_t threads = node->owner->threads;
    Call call = {node, batch, forest_share(node->forest, batch.rows, threads), 0, 0};
    size_t shares = (batch.rows - 1) / call.share + 1;
    OrtStatus *status = NULL;
    if (shares == 1) score_shares(&call, 0);
    else
        status = engine->KernelContext_ParallelFor(context, score_shares,
                                                   shares < threads ? shares : threads, 0, &call);
    if (status || !call.failures) return status;
    return engine->CreateStatus(STATUS_EXCEPTION, "bad allocation in a tree ensemble");
}

/* Replace each class's number by its label. */
static OrtStatus *write_labels(TreeNode *node, OrtValue *labels, int64_t *classes, size_t rows) {
    Engine *engine = node->owner->engine;
    OrtStatus *status = NULL;
    for (size_t row = 0; !status && row < rows; row++) {
        if (classes[row] < 0)
            return engine->CreateStatus(STATUS_FAIL, "No leaf gave a row any class a weight.");
        if (node->names)
            status = engine->FillStringTensorElement(labels, node->names[classes[row]], row);
        else classes[row] = node->numbers[classes[row]];
    }
    return status;
}

static OrtStatus *read_input(TreeNode *node, void *context, Batch *batch) {
    Engine *engine = node->owner->engine;
    OrtValue *input;
    Layout layout;
    OrtStatus *status = engine->KernelContext_GetInput(context, 0, &input);
    if (status || (status = layout_query(engine, input, &layout))) return status;
    if (layout.element && layout.rank == 0)
        return engine->CreateStatus(STATUS_INVALID_ARGUMENT,
                                    "A tree ensemble cannot take a scalar.");
    if (!layout.element || layout.rank > 2)
        return engine->CreateStatus(STATUS_FAIL, "A tree ensemble takes one or two axes.");
    batch->rows = layout.rank == 2 ? (size_t)layout.dims[0] : 1;
    batch->columns = (size_t)layout.dims[layout.rank - 1];
    /* The engine reads a vector as one row, but counts only one feature in it. */
    size_t features = layout.rank == 2 || !batch->columns ? batch->columns : 1;
    if (features >= forest_columns(node->forest))
        return engine->GetTensorMutableData(input, (void **)&batch->values);
    char message[160];
    snprintf(message, sizeof message,
             "One path in the graph requests feature %zu but input tensor has %zu features.",
             forest_columns(node->forest) - 1, features);
    return engine->CreateStatus(STATUS_FAIL, message);
}

static OrtStatus *compute(TreeNode *node, void *context) {
    Engine *engine = node->owner->engine;
    bool classifies = node->ensemble.scoring.classifies;
    Batch batch = {0};
    OrtValue *labels = NULL, *scores;
    OrtStatus *status = read_input(node, context, &batch);
    npy_intp shape[2] = {(npy_intp)batch.rows, node->ensemble.scoring.targets};
    if (!status && classifies)
        status = engine->KernelContext_GetOutput(context, 0, shape, 1, &labels);
    if (!status) status = engine->KernelContext_GetOutput(context, classifies, shape, 2, &scores);
    if (status || !batch.rows) return status;
    if ((status = engine->GetTensorMutableData(scores, &batch.scores))) return status;
    if (!classifies) return score(node, context, batch);

    if (!node->names) status = engine->GetTensorMutableData(labels, (void **)&batch.classes);
    else if (!(batch.classes = malloc(batch.rows * sizeof(int64_t))))
        return engine->CreateStatus(STATUS_EXCEPTION, "bad allocation in a tree ensemble");
    if (!status) status = score(node, context, batch);
    if (!status) status = write_labels(node, labels, batch.classes, batch.rows);
    if (node->names) free(batch.classes);
    return status;
}

/* ---- Loading ---- */

static OrtStatus *find_node(const TreeOp *op, int64_t number, TreeNode **node) {
    if ((uint64_t)number >= op->owner->node_count)
        return op->owner->engine->CreateStatus(STATUS_FAIL, "There is no such tree ensemble.");
    *node = op->owner->nodes[number];
    return NULL;
}

/* The load fails, and is made again without the op. capi/messages.py knows these words. */
static OrtStatus *decline(Engine *engine, const char *reason) {
    char message[160];
    snprintf(message, sizeof message, "ortkit declines a tree ensemble: %s", reason);
    return engine->CreateStatus(STATUS_FAIL, message);
}

/* The node was planned for a guess at its input's type, which only the engine knows. */
static OrtStatus *create_kernel(const TreeOp *op, const void *api, void *info, void **kernel) {
    Engine *engine = op->owner->engine;
    int64_t number;
    TreeNode *node = NULL;
    OrtStatus *status = engine->KernelInfoGetAttribute_int64(info, "forest", &number);
    if (status || (status = find_node(op, number, &node))) return status;
    if (node->is_misfed) return decline(engine, "its input is not a matrix");
    if ((int)node->ensemble.input != op->input) {
        if (node->in_use) return decline(engine, "its input has another type");
        const char *refusal;
        Ensemble ensemble = node->ensemble;
        ensemble.input = (Input)op->input;
        Forest *forest = forest_plan(&ensemble, op->owner->method, &refusal);
        if (!forest) return decline(engine, refusal);
        forest_free(node->forest);
        node->forest = forest;
        node->ensemble = ensemble;
    }
    node->in_use = true;
    *kernel = node;
    return NULL;
}

static OrtStatus *set_shape(Engine *engine, void *context, size_t output, int element,
                            const npy_intp *dims, const char **names, size_t rank) {
    void *info;
    OrtStatus *status = engine->CreateTensorTypeAndShapeInfo(&info);
    if (status) return status;
    status = engine->SetTensorElementType(info, element);
    if (!status) status = engine->SetDimensions(info, dims, rank);
    if (!status) status = engine->SetSymbolicDimensions(info, names, rank);
    if (!status) status = engine->ShapeInferContext_SetOutputTypeShape(context, output, info);
    engine->ReleaseTensorTypeAndShapeInfo(info);
    return status;
}

/* As ONNX infers them: [rows] for labels and [rows, targets] for scores. */
static OrtStatus *infer_shapes(const TreeOp *op, void *context) {
    Engine *engine = op->owner->engine;
    void *attribute, *input;
    int64_t number;
    size_t rank, bytes;
    int element;
    TreeNode *node = NULL;
    OrtStatus *status = engine->ShapeInferContext_GetAttribute(context, "forest", &attribute);
    if (!status)
        status = engine->ReadOpAttr(attribute, ATTRIBUTE_INT, &number, sizeof number, &bytes);
    if (!status) status = find_node(op, number, &node);
    if (!status) status = engine->ShapeInferContext_GetInputTypeShape(context, 0, &input);
    if (!status) status = engine->GetDimensionsCount(input, &rank);
    if (!status) status = engine->GetTensorElementType(input, &element);
    if (status) return status;
    /* One op is asked for all of its name, so its own types say nothing. */
    int score = node->ensemble.scoring.keeps_type ? element : INPUT_FLOAT;
    /* An unknown rank shows as 0. A status would be ignored here, but a kernel's is not. */
    if (rank != 0 && rank != 2) node->is_misfed = true;

    npy_intp dims[2] = {-1};
    const char *names[2] = {""};
    if (rank == 2) status = engine->GetDimensions(input, dims, 2);
    if (rank == 2 && !status) status = engine->GetSymbolicDimensions(input, names, 2);
    /* The engine would take a -1 without a name for a size. */
    char made_up[48];
    snprintf(made_up, sizeof made_up, "ortkit.trees.%lld", (long long)number);
    if (dims[0] < 0 && !*names[0]) names[0] = made_up;
    dims[1] = node->ensemble.scoring.targets;
    names[1] = "";
    if (!status && op->label) status = set_shape(engine, context, 0, op->label, dims, names, 1);
    return status ? status : set_shape(engine, context, op->label != 0, score, dims, names, 2);
}

static const char *name_of(const TreeOp *op) { return op->name; }
static const char *on_the_cpu(const TreeOp *op) { return NULL; }
static int input_type(const TreeOp *op, size_t index) { return op->input; }
static size_t input_count(const TreeOp *op) { return 1; }
static int output_type(const TreeOp *op, size_t index) {
    return op->label && !index ? op->label : op->score;
}
static size_t output_count(const TreeOp *op) { return op->label ? 2 : 1; }
static void leave_to_owner(void *kernel) {}
static int as_usual(const TreeOp *op, size_t index) { return 0; }
static int one(const TreeOp *op) { return 1; }
static int any_version(const TreeOp *op) { return INT32_MAX; }

void tree_op_fill(TreeOp *op, bool infers_shapes) {
    op->version = 17;
    op->GetName = name_of;
    op->GetExecutionProviderType = on_the_cpu;
    op->GetInputType = input_type;
    op->GetInputTypeCount = input_count;
    op->GetOutputType = output_type;
    op->GetOutputTypeCount = output_count;
    op->KernelDestroy = leave_to_owner;
    op->GetInputCharacteristic = op->GetOutputCharacteristic = op->GetInputMemoryType = as_usual;
    op->GetVariadicInputMinArity = op->GetVariadicInputHomogeneity = one;
    op->GetVariadicOutputMinArity = op->GetVariadicOutputHomogeneity = one;
    op->CreateKernelV2 = create_kernel;
    op->KernelComputeV2 = compute;
    op->InferOutputShapeFn = infers_shapes ? infer_shapes : NULL;
    op->GetStartVersion = one;
    op->GetEndVersion = any_version;
}
