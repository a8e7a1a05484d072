/* The engine logs from its own threads, at times while another thread holds the GIL and waits for
 * them. So the sink never touches Python: it queues, and each call delivers on its way out. */
#include "native.h"

/* A verbose Loop can log without end; past this, records are counted and dropped. */
enum { MOST_QUEUED = 100000 };

typedef struct Record {
    struct Record *next;
    int severity;
    char text[]; /* log id, location and message, each ended by NUL */
} Record;

static PyThread_type_lock lock;
static Record *oldest, **tail;
static long offered; /* since the last delivery, the dropped ones too */
static PyObject *receiver;

static void sink(void *unused, int severity, const char *category, const char *log_id,
                 const char *location, const char *message) {
    const char *parts[] = {log_id ? log_id : "", location ? location : "", message ? message : ""};
    size_t length = strlen(parts[0]) + strlen(parts[1]) + strlen(parts[2]) + 3;
    Record *record = malloc(sizeof(Record) + length);
    if (!record) return;
    record->next = NULL;
    record->severity = severity;
    char *end = record->text;
    for (int part = 0; part < 3; part++) end += strlen(strcpy(end, parts[part])) + 1;

    PyThread_acquire_lock(lock, WAIT_LOCK);
    if (ATOMIC_ADD(&offered, 1) < MOST_QUEUED) {
        *tail = record;
        tail = &record->next;
        record = NULL;
    }
    PyThread_release_lock(lock);
    free(record);
}

/* At import, and in a forked child, where a thread that is gone may have held the lock. */
int log_queue_reset(void) {
    oldest = NULL;
    tail = &oldest;
    offered = 0;
    if ((lock = PyThread_allocate_lock())) return 0;
    PyErr_NoMemory();
    return -1;
}

static int append(PyObject *list, const Record *record) {
    const char *location = record->text + strlen(record->text) + 1;
    const char *message = location + strlen(location) + 1;
    PyObject *item = Py_BuildValue("iyyy", record->severity, record->text, location, message);
    int result = item ? PyList_Append(list, item) : -1;
    Py_XDECREF(item);
    return result;
}

int log_queue_deliver(void) {
    if (!ATOMIC_READ(&offered) || !receiver) return 0;
    PyThread_acquire_lock(lock, WAIT_LOCK);
    Record *record = oldest;
    long count = ATOMIC_READ(&offered), dropped = count > MOST_QUEUED ? count - MOST_QUEUED : 0;
    oldest = NULL;
    tail = &oldest;
    ATOMIC_ADD(&offered, -count);
    PyThread_release_lock(lock);

    PyObject *list = PyList_New(0);
    for (Record *next; record; record = next) {
        next = record->next;
        if (list && append(list, record) < 0) Py_CLEAR(list);
        free(record);
    }
    PyObject *result = list ? PyObject_CallFunction(receiver, "Nl", list, dropped) : NULL;
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* Returns the sink's address. `callable` gets [(severity, id, location, message)], dropped. */
static PyObject *open_log_queue(PyObject *module, PyObject *callable) {
    receiver = Py_NewRef(callable);
    return PyLong_FromVoidPtr((void *)sink);
}

PyMethodDef log_functions[] = {
    {"open_log_queue", open_log_queue, METH_O, NULL},
    {0},
};
