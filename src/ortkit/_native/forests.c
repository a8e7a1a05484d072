/* Forests(engine, threads, level, sliced_from): the planned tree ensembles of one session.
 *
 * One load makes it and fills it. After that only the ops use it, and they change nothing. */
#include "forests.h"

static PyObject *forests_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *engine;
    Py_ssize_t threads;
    int level, sliced_from;
    if (!PyArg_ParseTuple(args, "O!nii", engine_type, &engine, &threads, &level, &sliced_from))
        return NULL;
    Forests *self = (Forests *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->engine = (Engine *)Py_NewRef(engine);
    self->threads = (size_t)threads;
    self->method = (Method){level, sliced_from};
    return (PyObject *)self;
}

static void free_node(TreeNode *node) {
    for (int index = 0; index < KEPT_SCRATCHES; index++) free(node->scratches[index]);
    forest_free(node->forest);
    free((void *)node->names);
    Py_XDECREF(node->arrays);
    Py_XDECREF(node->labels);
    free(node);
}

static void forests_dealloc(Forests *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    for (size_t index = 0; index < self->node_count; index++) free_node(self->nodes[index]);
    free(self->nodes);
    for (TreeOp *op = self->ops, *next; op; op = next) {
        next = op->next;
        free(op);
    }
    Py_XDECREF((PyObject *)self->engine);
    PyObject_Free(self);
    Py_DECREF(type);
}

static bool refuse_arguments(void) {
    PyErr_SetString(PyExc_ValueError, "not the arrays of a tree ensemble");
    return false;
}

static bool view_array(PyObject *object, size_t item_bytes, const void *items, size_t *count) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_Check(object) || !PyArray_CHKFLAGS(array, NPY_ARRAY_CARRAY_RO) ||
        (size_t)PyArray_ITEMSIZE(array) != item_bytes)
        return refuse_arguments();
    void *data = PyArray_DATA(array);
    memcpy((void *)items, &data, sizeof data);
    *count = array_bytes(array) / item_bytes;
    return true;
}

static bool view_labels(TreeNode *node) {
    size_t count = 0, targets = (size_t)node->ensemble.scoring.targets;
    if (!PyTuple_Check(node->labels))
        return view_array(node->labels, sizeof(int64_t), &node->numbers, &count) &&
               (count == targets || refuse_arguments());
    if ((size_t)PyTuple_Size(node->labels) != targets) return refuse_arguments();
    if (!(node->names = calloc(targets + 1, sizeof *node->names))) return PyErr_NoMemory() != NULL;
    for (; count < targets; count++)
        if (!(node->names[count] =
                  PyBytes_AsString(PyTuple_GetItem(node->labels, (Py_ssize_t)count))))
            return false;
    return true;
}

static bool parse_node(TreeNode *node, PyObject *args) {
    Ensemble *ensemble = &node->ensemble;
    Scoring *scoring = &ensemble->scoring;
    PyObject *fields, *nodes, *roots, *weights, *members, *bases, *labels;
    int input, aggregate, transform, one_sum, none_negative, keeps_type, precision;
    if (!PyArg_ParseTuple(args, "O!i", &PyTuple_Type, &fields, &input) ||
        !PyArg_ParseTuple(fields, "OOOOOOiiipppi", &nodes, &roots, &weights, &members, &bases,
                          &labels, &scoring->targets, &aggregate, &transform, &one_sum,
                          &none_negative, &keeps_type, &precision))
        return false;
    node->arrays = Py_NewRef(fields);
    node->labels = Py_NewRef(labels);
    ensemble->input = (Input)input;
    ensemble->precision = (Input)precision;
    scoring->aggregate = (Aggregate)aggregate;
    scoring->transform = (Transform)transform;
    scoring->classifies = labels != Py_None;
    scoring->one_sum = one_sum;
    scoring->none_negative = none_negative;
    scoring->keeps_type = keeps_type;
    return view_array(nodes, sizeof(Node), &ensemble->nodes, &ensemble->node_count) &&
           view_array(roots, sizeof(int32_t), &ensemble->roots, &ensemble->root_count) &&
           view_array(weights, sizeof(Weight), &ensemble->weights, &ensemble->weight_count) &&
           view_array(members, sizeof(double), &ensemble->members, &ensemble->member_count) &&
           view_array(bases, sizeof(double), &scoring->bases, &scoring->base_count) &&
           (!scoring->classifies || view_labels(node));
}

/* add(ensemble, input) -> its number, or why the engine should keep it. See formats/trees.py. */
static PyObject *forests_add(Forests *self, PyObject *args) {
    TreeNode **nodes = realloc(self->nodes, (self->node_count + 1) * sizeof *nodes);
    if (nodes) self->nodes = nodes;
    TreeNode *node = nodes ? calloc(1, sizeof *node) : NULL;
    if (!node) return PyErr_NoMemory();
    node->owner = self;
    const char *refusal = NULL;
    if (parse_node(node, args)) {
        Py_BEGIN_ALLOW_THREADS
        node->forest = forest_plan(&node->ensemble, self->method, &refusal);
        Py_END_ALLOW_THREADS
    }
    if (node->forest) {
        self->nodes[self->node_count] = node;
        return PyLong_FromSize_t(self->node_count++);
    }
    free_node(node);
    return refusal ? PyUnicode_FromString(refusal) : NULL;
}

/* op(name, input, label, score, infers_shapes) -> the address of an OrtCustomOp. */
static PyObject *forests_op(Forests *self, PyObject *args) {
    TreeOp op = {.owner = self, .next = self->ops}, *kept;
    const char *name;
    int infers_shapes;
    if (!PyArg_ParseTuple(args, "siiip", &name, &op.input, &op.label, &op.score, &infers_shapes))
        return NULL;
    snprintf(op.name, sizeof op.name, "%s", name);
    tree_op_fill(&op, infers_shapes);
    if (!(kept = malloc(sizeof op))) return PyErr_NoMemory();
    *kept = op;
    return PyLong_FromVoidPtr(self->ops = kept);
}

/* The load is over, so no node will be planned again. */
static PyObject *forests_drop_arrays(Forests *self, PyObject *unused) {
    for (size_t index = 0; index < self->node_count; index++) {
        self->nodes[index]->in_use = true;
        Py_CLEAR(self->nodes[index]->arrays);
    }
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"add", (PyCFunction)forests_add, METH_VARARGS, NULL},
    {"op", (PyCFunction)forests_op, METH_VARARGS, NULL},
    {"drop_arrays", (PyCFunction)forests_drop_arrays, METH_NOARGS, NULL},
    {0},
};

PyType_Spec forests_spec = {
    .name = "ortkit._native.Forests",
    .basicsize = sizeof(Forests),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_new, forests_new},
                             {Py_tp_dealloc, forests_dealloc},
                             {Py_tp_methods, methods},
                             {0}},
};
