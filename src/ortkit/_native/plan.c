/* Plan(engine, session, inputs, required_count, outputs, vetted): the calls themselves.
 *
 * Each port is described as (name, encoded name, dtype, element type, dims, traits[, columns]).
 * The Python subclass supplies the methods that are called by name here and in marshal.c. */
#include "plan.h"

/* A new reference with a count on it. `_renew` rebuilds after a fork, or raises ClosedError. */
static Counter *hold_session(Plan *plan) {
    LOCK();
    Counter *session = (Counter *)Py_XNewRef((PyObject *)plan->session);
    UNLOCK();
    if (session && counter_try_acquire(session)) return session;
    Py_XDECREF((PyObject *)session);
    if (!plan->output_names) return (Counter *)PyErr_Format(PyExc_TypeError, "not initialised");

    session = (Counter *)PyObject_CallMethod((PyObject *)plan, "_renew", NULL);
    if (session && counter_acquire(session) < 0) Py_CLEAR(session);
    if (!session) return NULL;
    LOCK();
    Counter *stale = plan->session;
    plan->session = (Counter *)Py_NewRef((PyObject *)session);
    UNLOCK();
    Py_XDECREF((PyObject *)stale);
    return session;
}

static PyObject *dict_item(PyObject *dict, PyObject *key) {
#ifdef Py_GIL_DISABLED
    PyObject *item;
    PyDict_GetItemRef(dict, key, &item);
    return item;
#else
    return Py_XNewRef(PyDict_GetItemWithError(dict, key));
#endif
}

static int feed_by_name(Plan *plan, Lane *lane, PyObject *feed) {
    Py_ssize_t unread = PyDict_Size(feed), index = 0;
    for (; index < plan->input_count && (unread || index < plan->required_count); index++) {
        PyObject *value = dict_item(feed, plan->inputs[index].name);
        if (!value && PyErr_Occurred()) return -1;
        if (!value && index < plan->required_count) break;
        if (!value) continue;
        int result = marshal_input(plan, lane, index, value);
        Py_DECREF(value);
        if (result < 0) return -1;
        unread--;
    }
    if (!unread && index >= plan->required_count) return 0;
    Py_XDECREF(PyObject_CallMethod((PyObject *)plan, "_refuse_names", "(O)", feed));
    return -1;
}

static int feed_by_position(Plan *plan, Lane *lane, PyObject *arguments, PyObject *targets) {
    for (Py_ssize_t index = 0; index < plan->input_count; index++) {
        PyObject *value = PyTuple_GetItem(arguments, index);
        if (!value || marshal_input(plan, lane, index, value) < 0) return -1;
    }
    for (Py_ssize_t index = 0; targets && index < plan->output_count; index++) {
        PyObject *target = PyTuple_GetItem(targets, index);
        if (!target || (target != Py_None && marshal_target(plan, lane, index, target) < 0))
            return -1;
    }
    return 0;
}

static int vet(Plan *plan, PyObject *inputs) {
    PyObject *result = PyObject_CallMethod((PyObject *)plan, "_vet", "(O)", inputs);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static int run_engine(Plan *plan, Lane *lane, PyObject *inputs, void *session, void *options) {
    Engine *engine = plan->engine;
    Flight flight = {
        .session = session,
        .stop = (StopFunction)engine->RunOptionsSetTerminate,
        .stop_argument = options ? options : lane->run_options,
        .fed = lane->input_slots,
        .fed_count = plan->input_count,
    };
    if (flight_begin(&flight) < 0) return -1;
    const Port *moved = lane_find_moved(plan, lane); /* no Python code runs from here to Run */
    OrtStatus *status = NULL;
    if (!moved) {
        Py_BEGIN_ALLOW_THREADS
        status = engine->Run(session, flight.stop_argument, lane->names, lane->inputs, lane->fed,
                             plan->output_names, plan->output_count, lane->outputs);
        Py_END_ALLOW_THREADS
    }
    for (Py_ssize_t index = 0; index < plan->output_count; index++) {
        Slot *slot = &lane->output_slots[index];
        if (!slot->held) slot->owned = lane->outputs[index];
    }

    int result = flight_end(&flight);
    if (flight.stopped) { /* the options would stop every later run too */
        engine->ReleaseRunOptions(lane->run_options);
        lane->run_options = NULL;
    }
    if (!status) return moved && result == 0 ? refuse_changed(moved) : result;
    PyObject *address = result < 0 ? NULL : PyLong_FromVoidPtr(status);
    if (address) Py_XDECREF(PyObject_CallMethod((PyObject *)plan, "_fail", "NO", address, inputs));
    else engine->ReleaseStatus(status);
    return -1;
}

static PyObject *collect_dict(Plan *plan, Lane *lane) {
    PyObject *results = PyDict_New();
    for (Py_ssize_t index = 0; results && index < plan->output_count; index++) {
        PyObject *value = unmarshal_output(plan, lane, index);
        if (!value || PyDict_SetItem(results, plan->outputs[index].name, value) < 0)
            Py_CLEAR(results);
        Py_XDECREF(value);
    }
    return results;
}

static PyObject *collect_tuple(Plan *plan, Lane *lane) {
    PyObject *results = PyTuple_New(plan->output_count);
    for (Py_ssize_t index = 0; results && index < plan->output_count; index++) {
        PyObject *value = unmarshal_output(plan, lane, index);
        if (!value || PyTuple_SetItem(results, index, value) < 0) Py_CLEAR(results);
    }
    return results;
}

static PyObject *collect_bare(Plan *plan, Lane *lane) {
    return plan->output_count == 1 ? unmarshal_output(plan, lane, 0) : collect_tuple(plan, lane);
}

/* `inputs` is a dict or a tuple; `targets` a tuple or NULL; `options` an OrtRunOptions or NULL. */
static PyObject *execute(Plan *plan, PyObject *inputs, PyObject *targets, void *options,
                         PyObject *(*collect)(Plan *, Lane *)) {
    Counter *session = hold_session(plan);
    if (!session) return NULL;
    PyObject *results = NULL;
    Lane *lane = lane_take(plan);
    if (lane) {
        int fed = PyDict_CheckExact(inputs) ? feed_by_name(plan, lane, inputs)
                                            : feed_by_position(plan, lane, inputs, targets);
        if (fed == 0 && plan->vetted) fed = vet(plan, inputs);
        if (fed == 0 && run_engine(plan, lane, inputs, session->address, options) == 0)
            results = collect(plan, lane);
        lane_return(plan, lane);
    }
    counter_drop(session);
    Py_DECREF((PyObject *)session);
    if (results && PyErr_Occurred()) Py_CLEAR(results);
    return results;
}

/* _run(feed, options=0) -> dict */
static PyObject *plan_run(Plan *self, PyObject *const *args, Py_ssize_t count) {
    void *options = NULL;
    if (count < 1) return PyErr_Format(PyExc_TypeError, "expected a feed");
    if (count > 1 && !as_address(args[1], &options)) return NULL;
    if (PyDict_CheckExact(args[0])) return execute(self, args[0], NULL, options, collect_dict);
    PyObject *feed = PyObject_CallMethod((PyObject *)self, "_as_dict", "(O)", args[0]);
    PyObject *results = feed ? execute(self, feed, NULL, options, collect_dict) : NULL;
    Py_XDECREF(feed);
    return results;
}

/* _call(arguments, targets, options) -> tuple. Python has checked the targets. */
static PyObject *plan_call_checked(Plan *self, PyObject *args) {
    PyObject *arguments, *targets;
    void *options;
    if (!PyArg_ParseTuple(args, "O!O!O&", &PyTuple_Type, &arguments, &PyTuple_Type, &targets,
                          as_address, &options))
        return NULL;
    return execute(self, arguments, targets, options, collect_tuple);
}

/* The `out` keyword as a tuple, if it is the only keyword and the engine can write into it. */
static PyObject *plain_targets(Plan *plan, PyObject *arguments, PyObject *keywords) {
    PyObject *key, *out;
    Py_ssize_t position = 0;
    if (PyDict_Size(keywords) != 1 || !PyDict_Next(keywords, &position, &key, &out) ||
        !PyUnicode_Check(key) || PyUnicode_CompareWithASCIIString(key, "out") != 0)
        return NULL;
    Py_INCREF(out); /* allocating can run a finalizer, and the dict may be the caller's */
    PyObject *targets = PyTuple_CheckExact(out) ? Py_NewRef(out) : PyTuple_Pack(1, out);
    Py_DECREF(out);
    if (targets && !targets_fit(plan, targets, arguments)) Py_CLEAR(targets);
    return targets;
}

static PyObject *plan_call(Plan *self, PyObject *arguments, PyObject *keywords) {
    if (PyTuple_Size(arguments) == self->input_count) {
        PyObject *targets = keywords ? plain_targets(self, arguments, keywords) : NULL;
        if (targets || !keywords) {
            PyObject *results = execute(self, arguments, targets, NULL, collect_bare);
            Py_XDECREF(targets);
            return results;
        }
        if (PyErr_Occurred()) return NULL;
    }
    PyObject *general = PyObject_GetAttrString((PyObject *)self, "_call_in_general");
    PyObject *results = general ? PyObject_Call(general, arguments, keywords) : NULL;
    Py_XDECREF(general);
    return results;
}

static int parse_ports(PyObject *descriptions, Port **ports, Py_ssize_t *count) {
    if (!(*ports = calloc(PyTuple_Size(descriptions) + 1, sizeof(Port)))) {
        PyErr_NoMemory();
        return -1;
    }
    while (*count < PyTuple_Size(descriptions)) {
        PyObject *description = PyTuple_GetItem(descriptions, *count), *dtype, *dims;
        Port *port = &(*ports)[(*count)++];
        int element;
        if (!PyArg_ParseTuple(description, "UyOiOi|O!", &port->name, &port->c_name, &dtype,
                              &element, &dims, &port->traits, &PyDict_Type, &port->columns) ||
            declared_parse(&port->declared, dtype, element, dims) < 0)
            return -1;
    }
    return 0;
}

static int plan_init(Plan *self, PyObject *args, PyObject *keywords) {
    PyObject *engine, *session, *inputs, *outputs;
    if (self->descriptions) {
        PyErr_SetString(PyExc_TypeError, "already initialised");
        return -1;
    }
    if (!PyArg_ParseTuple(args, "O!O!O!nO!p", engine_type, &engine, counter_type, &session,
                          &PyTuple_Type, &inputs, &self->required_count, &PyTuple_Type, &outputs,
                          &self->vetted) ||
        !(self->descriptions = PyTuple_Pack(2, inputs, outputs)) ||
        parse_ports(inputs, &self->inputs, &self->input_count) < 0 ||
        parse_ports(outputs, &self->outputs, &self->output_count) < 0)
        return -1;
    if (!(self->output_names = calloc(self->output_count + 1, sizeof(char *)))) {
        PyErr_NoMemory();
        return -1;
    }
    for (Py_ssize_t index = 0; index < self->output_count; index++)
        self->output_names[index] = self->outputs[index].c_name;
    self->engine = (Engine *)Py_NewRef(engine);
    self->session = (Counter *)Py_NewRef(session);
    return 0;
}

/* A session's handle keeps its Python ops, and those may refer back to this plan. */
static int plan_traverse(Plan *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->session);
    return 0;
}

static int plan_clear(Plan *self) {
    Py_CLEAR(self->session);
    return 0;
}

static void free_ports(Port *ports, Py_ssize_t count) {
    for (Py_ssize_t index = 0; index < count; index++) declared_clear(&ports[index].declared);
    free(ports);
}

static void plan_dealloc(Plan *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_GC_UnTrack(self);
    for (Lane *lane = self->idle, *next; lane; lane = next) {
        next = lane->next;
        lane_free(self, lane);
    }
    free_ports(self->inputs, self->input_count);
    free_ports(self->outputs, self->output_count);
    free(self->output_names);
    plan_clear(self);
    Py_XDECREF(self->descriptions);
    Py_XDECREF((PyObject *)self->engine);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"_run", (PyCFunction)(void (*)(void))plan_run, METH_FASTCALL, NULL},
    {"_call", (PyCFunction)plan_call_checked, METH_VARARGS, NULL},
    {0},
};

PyType_Spec plan_spec = {
    .name = "ortkit._native.Plan",
    .basicsize = sizeof(Plan),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = (PyType_Slot[]){{Py_tp_new, PyType_GenericNew},
                             {Py_tp_init, plan_init},
                             {Py_tp_call, plan_call},
                             {Py_tp_methods, methods},
                             {Py_tp_traverse, plan_traverse},
                             {Py_tp_clear, plan_clear},
                             {Py_tp_dealloc, plan_dealloc},
                             {0}},
};
