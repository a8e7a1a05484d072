"""Pickles in which one folder is a placeholder, so that they open wherever their files are put."""

import io
import pickle
from pathlib import Path

FOLDER, LIBRARY = "<folder>", "/nonexistent/libonnxruntime.so"


def dumps(value, neutral):
    """Text that `neutral` changes is stored as a persistent id."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, each):
            return neutral(each) if type(each) is str and neutral(each) != each else None

        def reducer_override(self, each):
            return (type(each), (str(each),)) if isinstance(each, Path) else NotImplemented

    Pickler(file := io.BytesIO(), 4).dump(value)
    return file.getvalue()


class Reader(pickle.Unpickler):
    """`named` collects each (module, name) that the pickle asks for."""

    def __init__(self, data, folder):
        super().__init__(io.BytesIO(data))
        self.folder, self.named = folder, set()

    def persistent_load(self, text):
        return text.replace(FOLDER, str(self.folder))

    def find_class(self, module, name):
        self.named.add((module, name))
        return super().find_class(module, name)
