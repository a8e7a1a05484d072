/* read_repeated(message, kinds): decode the one long list of a protobuf message.
 *
 * A tree ensemble's attributes run to millions of fields, too many for a loop in Python.
 * `kinds[number]` says which fields are lists, and of what: 'v' for integers, '4' or '8' for items
 * of that size, 's' for strings. The result is (the other fields, the list's number, its items, its
 * strings). Integers come as int64. Strings come as int64 places in the list of strings.
 *
 * It is None for anything unusual, such as two lists, a group or a damaged field. */
#include "native.h"

enum { VARINT, FIXED64, DELIMITED, FIXED32 = 5 };

/* Only so many strings are looked for among the earlier ones. */
enum { REMEMBERED = 16 };

typedef struct {
    const uint8_t *at, *end;
} Span;

/* The first pass only counts: its `others`, `items` and `strings` are NULL. */
typedef struct {
    const char *kinds;
    Py_ssize_t kind_count;
    uint64_t number;
    char *others, *items;
    size_t other_bytes, item_bytes;
    PyObject *strings;
    Span remembered[REMEMBERED];
} Reading;

static inline bool take_varint(Span *span, uint64_t *value, int most_bytes) {
    *value = 0;
    for (int index = 0; index < most_bytes && span->at < span->end; index++) {
        uint8_t byte = *span->at++;
        *value |= (uint64_t)(byte & 0x7f) << 7 * index;
        if (byte < 0x80) return true;
    }
    return false;
}

static inline void add_items(Reading *reading, const void *items, size_t bytes) {
    if (reading->items) memcpy(reading->items + reading->item_bytes, items, bytes);
    reading->item_bytes += bytes;
}

static bool add_string(Reading *reading, Span text) {
    int64_t place = 0;
    if (reading->strings) {
        Py_ssize_t count = PyList_Size(reading->strings), size = text.end - text.at;
        for (const Span *each = reading->remembered; place < count && place < REMEMBERED;
             each++, place++)
            if (each->end - each->at == size && !memcmp(each->at, text.at, (size_t)size)) break;
        if (place == count || place == REMEMBERED) {
            if ((place = count) < REMEMBERED) reading->remembered[place] = text;
            PyObject *string = PyBytes_FromStringAndSize((const char *)text.at, size);
            int failed = !string || PyList_Append(reading->strings, string) < 0;
            Py_XDECREF(string);
            if (failed) return false;
        }
    }
    add_items(reading, &place, sizeof place);
    return true;
}

static inline bool add_field(Reading *reading, char kind, int wire, Span body) {
    if (kind == 's') return wire == DELIMITED && add_string(reading, body);
    if (wire != DELIMITED && wire != (kind == 'v' ? VARINT : kind == '4' ? FIXED32 : FIXED64))
        return false;
    if (kind != 'v') {
        add_items(reading, body.at, (size_t)(body.end - body.at));
        return !((body.end - body.at) & (kind - '1'));
    }
    for (uint64_t value; body.at < body.end; add_items(reading, &value, sizeof value))
        if (!take_varint(&body, &value, 10)) return false;
    return true;
}

static bool read_fields(Reading *reading, Span span) {
    reading->other_bytes = reading->item_bytes = 0;
    while (span.at < span.end) {
        const uint8_t *start = span.at;
        uint64_t key, size;
        if (!take_varint(&span, &key, 2)) return false;
        int wire = key & 7;
        Span body = span;
        if (wire == VARINT) {
            if (!take_varint(&span, &size, 10)) return false;
        } else {
            size = wire == FIXED32 ? 4 : 8;
            if (wire == DELIMITED ? !take_varint(&span, &size, 5)
                                  : wire != FIXED32 && wire != FIXED64)
                return false;
            if (size > (uint64_t)(span.end - span.at)) return false;
            body.at = span.at;
            span.at += size;
        }
        body.end = span.at;
        uint64_t number = key >> 3;
        if (number < (uint64_t)reading->kind_count && reading->kinds[number]) {
            if (reading->number && reading->number != number) return false;
            reading->number = number;
            if (!add_field(reading, reading->kinds[number], wire, body)) return false;
        } else {
            if (reading->others)
                memcpy(reading->others + reading->other_bytes, start, span.at - start);
            reading->other_bytes += (size_t)(span.at - start);
        }
    }
    return true;
}

/* `data` is bytes, not a mapped file: it must not change between the two passes. */
static PyObject *read_repeated(PyObject *module, PyObject *args) {
    Reading reading = {0};
    PyObject *data;
    if (!PyArg_ParseTuple(args, "Sy#", &data, &reading.kinds, &reading.kind_count)) return NULL;
    const uint8_t *start = (const uint8_t *)PyBytes_AsString(data);
    Span span = {start, start + PyBytes_Size(data)};
    if (!read_fields(&reading, span)) Py_RETURN_NONE;
    PyObject *others = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)reading.other_bytes);
    PyObject *items = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)reading.item_bytes);
    PyObject *result = NULL;
    if (others && items && (reading.strings = PyList_New(0))) {
        reading.others = PyBytes_AsString(others);
        reading.items = PyBytes_AsString(items);
        if (read_fields(&reading, span))
            result = Py_BuildValue("OiOO", others, (int)reading.number, items, reading.strings);
    }
    Py_XDECREF(others);
    Py_XDECREF(items);
    Py_XDECREF(reading.strings);
    return result;
}

PyMethodDef repeated_functions[] = {{"read_repeated", read_repeated, METH_VARARGS, NULL}, {0}};
