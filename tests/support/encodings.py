"""Other ways to write the same protobuf message, and ways to damage one."""

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Kind

VARINTS = (Kind.TYPE_INT32, Kind.TYPE_INT64, Kind.TYPE_UINT64, Kind.TYPE_ENUM)
FLOATS = {Kind.TYPE_FLOAT: (5, "<f4"), Kind.TYPE_DOUBLE: (1, "<f8")}


def varint(value, size=0):
    """In at least `size` bytes."""
    value &= 2**64 - 1
    count = max(size, (value.bit_length() + 6) // 7, 1)
    return bytes(value >> 7 * at & 0x7F | 0x80 * (at < count - 1) for at in range(count))


class Writer:
    """Writes a message as no library does, but as every parser must read it.

    `odd` is the chance of each single oddity.
    """

    def __init__(self, random, odd=0.15):
        self.random, self.odd = random, odd

    def write(self, message):
        return b"".join(self._fields(message))

    def _now(self):
        return self.random.random() < self.odd

    def _padded(self, value, longest):
        return varint(value, self.random.randint(1, longest) if self._now() else 0)

    def _field(self, number, wire_type, body):
        size = self._padded(len(body), 5) if wire_type == 2 else b""
        return self._padded(number << 3 | wire_type, 5) + size + body

    def _fields(self, message):
        """Shuffled, but each field's occurrences stay in order."""
        queues = [list(self._occurrences(*each)) for each in message.ListFields()]
        queues += [[self._unknown(message)] for _ in range(2) if self._now()]
        turns = [index for index, queue in enumerate(queues) for _ in queue]
        if self._now():
            self.random.shuffle(turns)
        return [queues[index].pop(0) for index in turns]

    def _occurrences(self, field, value):
        number, random = field.number, self.random
        if field.containing_oneof and self._now():
            rival = random.choice([f for f in field.containing_oneof.fields if f != field])
            yield from (self._decoy(field, stale=True), self._decoy(rival))
        if field.is_repeated:
            yield from self._list(field, list(value))
        elif field.message_type:
            parts = self._fields(value)
            cut = random.randint(0, len(parts))
            for part in (parts[:cut], parts[cut:]) if self._now() else (parts,):
                yield self._field(number, 2, b"".join(part))
        else:
            if self._now():
                yield self._decoy(field)
            yield self._field(number, *self._value(field, value))
            if field.enum_type and self._now():
                yield self._field(number, 0, varint(99))

    def _list(self, field, items):
        packable = field.type in VARINTS or field.type in FLOATS
        while items:
            count = self.random.randint(1, len(items))
            values, items = [self._value(field, each) for each in items[:count]], items[count:]
            if packable and self.random.random() < 0.5:
                yield self._field(field.number, 2, b"".join(body for _, body in values))
            else:
                yield from (self._field(field.number, *each) for each in values)

    def _value(self, field, value):
        if field.message_type:
            return 2, self.write(value)
        if field.type in FLOATS:
            wire_type, dtype = FLOATS[field.type]
            return wire_type, np.array(value, dtype).tobytes()
        if field.type not in VARINTS:
            return 2, value.encode() if isinstance(value, str) else value
        if field.type in (Kind.TYPE_INT32, Kind.TYPE_ENUM) and self._now():
            value ^= 1 << 40
        body = self._padded(value, 10)
        if len(body) == 10 and self._now():  # bits past the 64th
            body = body[:9] + bytes([body[9] | 0x10])
        return 0, body

    def _decoy(self, field, stale=False):
        """A value that a later one overrides."""
        if field.message_type:
            inner = next((f for f in field.message_type.fields if f.name == "shape"), None)
            shape = self._field(inner.number, 2, b"\n\0") if stale and inner else b""
            return self._field(field.number, 2, shape)
        numeric = field.type in VARINTS or field.type in FLOATS
        return self._field(field.number, *self._value(field, 1 if numeric else "decoy"))

    def _unknown(self, message):
        """A field with an unknown number, or with a known one and the wrong wire type."""
        random, known = self.random, self.random.choice(message.DESCRIPTOR.fields)
        own = {0 if known.type in VARINTS else FLOATS.get(known.type, (2,))[0]}
        wrong = sorted({0, 1, 2, 3, 5} - own - ({2} if known.is_repeated else set()))
        number, wire_type = random.choice(
            [(known.number, random.choice(wrong)), (2**29 - 1, random.choice([0, 1, 2, 3, 5]))]
        )
        if wire_type == 3:  # what is in a group is none of the message's own
            inside = self._field(1, 3, b"") + self._decoy(known) + self._field(1, 4, b"")
            return self._field(number, 3, inside + self._decoy(known)) + self._field(number, 4, b"")
        body = {0: b"\1", 1: b"location", 2: b"\xff", 5: b"\n\2ab"}[wire_type]
        return self._field(number, wire_type, body)


def damaged(random, data):
    """With a bit flipped, or a byte changed, dropped or added."""
    at, byte = random.randrange(len(data)), bytes([random.randrange(256)])
    flipped = bytes([data[at] ^ 1 << random.randrange(8)])
    middle = random.choice([flipped, flipped, flipped, byte, b"", byte + data[at : at + 1]])
    return data[:at] + middle + data[at + 1 :]
