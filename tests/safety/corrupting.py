"""`corrupting.py FILE START STOP` loads seeded corruptions of a model, and prints each outcome."""

import faulthandler
import os
import random
import resource
import sys
from pathlib import Path

import ortkit

PATIENCE_SECONDS = 10
MOST_MEMORY = 2 << 30


def corrupted(model, seed):
    chance, data = random.Random(seed), bytearray(model)
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        at = chance.randrange(len(data) or 1)
        match chance.choice(["flip", "flip", "flip", "byte", "byte", "cut", "drop", "insert"]):
            case "flip" if data:
                data[at] ^= 1 << chance.randrange(8)
            case "byte":
                data[at : at + 1] = [chance.choice([0, 1, 0x7F, 0x80, 0xFF])]
            case "cut":
                del data[at:]
            case "drop":
                del data[at : at + chance.randint(1, 8)]
            case "insert":
                data[at:at] = chance.randbytes(chance.randint(1, 8))
    return bytes(data)


def outcome(model):
    try:
        with ortkit.Session(model, threads=1, log_level="fatal") as session:
            repr((session, session.inputs, session.outputs, session.metadata, session.function()))
    except ortkit.Error:
        return "refused"
    except Exception as error:
        return ascii(error)
    return "loaded"


def main(path, start, stop):
    model, scratch = path.read_bytes(), path.with_stem("corrupted")
    ortkit.load_runtime(log_level="fatal")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if "asan" not in os.environ.get("LD_PRELOAD", ""):  # a damaged size can ask for any amount
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    faulthandler.enable()
    for seed in range(start, stop):
        faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
        source = corrupted(model, seed)
        if seed % 4 == 0:
            scratch.write_bytes(source)
            source = scratch
        print(outcome(source), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
