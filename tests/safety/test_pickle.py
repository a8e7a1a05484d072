"""Objects travel to other processes, and to later releases."""

import multiprocessing
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import models, run_python, unsupported_before
from support.sessions import W, X, copier, product

import ortkit


def stored(name):
    each = pickle.loads((Path(__file__).parent / "stored" / "format_1.pickle").read_bytes())
    return pickle.loads(each[name])


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_everything_travels_to_a_worker_and_back(method, tmp_path):
    code = """
        import copy, multiprocessing, operator, pathlib, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        from support.sessions import ROWS, W, X, product, sessions_of_every_source
        sessions = sessions_of_every_source(pathlib.Path(sys.argv[2]))
        plain = [ortkit.SessionOptions(threads=2, initializers={"w": W}), ROWS,
                 ortkit.RunOptions(tag="t"), ortkit.load_runtime()]
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            assert pool.map(product, sessions) == [(X @ W).tolist()] * len(sessions)
            function = sessions[0].function()
            assert (pool.apply(function, (ortkit.Tensor(X),)) == X @ W).all()
            assert pool.map(copy.copy, plain) == plain
            assert (pool.apply(copy.copy, (ortkit.Tensor(X),)).numpy() == X).all()
            for work, arguments in [(function, ("text",)), (ortkit.Session, (b"garbage",)),
                                    (ortkit.Session, ("missing.onnx",))]:
                errors = []
                for call in (work, lambda *given: pool.apply(work, given)):
                    try:
                        call(*arguments)
                    except ortkit.Error as error:
                        errors.append((type(error), str(error), error.code, error.detail))
                assert errors[0] == errors[1], errors
            pool.close(), pool.join()
    """
    run_python(code, method, tmp_path)


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("victim", ["model.onnx", "weights.bin"])
def test_changed_files_are_refused(tmp_path, victim, joined):
    path = models.save_with_external_data(models.matmul(W), tmp_path / "model.onnx")
    with unsupported_before(22 if joined else 0):
        session = ortkit.Session(copier().before(path) if joined else path)
        data = pickle.dumps(session)
        os.utime(tmp_path / victim, (1, 1))  # as after a copy
        assert product(pickle.loads(data)) == (X @ W).tolist()
        (tmp_path / "new").write_bytes((tmp_path / victim).read_bytes()[::-1])
        (tmp_path / "new").replace(tmp_path / victim)
        for step in (lambda: pickle.loads(data), lambda: pickle.dumps(session)):
            with pytest.raises(ortkit.FailError, match=f"{victim}' has changed"):
                step()


def test_a_model_without_external_data_travels_whole(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(models.matmul(W).SerializeToString())
    with ortkit.Session(path) as session:
        data = pickle.dumps(session)
    path.unlink()
    assert product(pickle.loads(data)) == (X @ W).tolist()
    with pytest.raises(ortkit.ClosedError):
        pickle.dumps(session)


def test_format_1_opens():
    x = np.float32([[1, -2, 3, -4]])
    assert stored("session").run({"x": x})["y"].tolist() == [[1, 0, 3, 0]]
    assert stored("function")(x).tolist() == [[1, 0, 3, 0]]
    assert stored("options") == ortkit.SessionOptions(threads=3, dims={"batch": 2})
    assert stored("run options") == ortkit.RunOptions(tag="stored")
    assert stored("tensor").numpy().tolist() == [[1, -2]]
    assert stored("strings").numpy().tolist() == ["a", "é"]
    assert stored("type") == ortkit.TensorType("float32", ["batch", 4])
    assert repr(stored("error")) == "InputError('stored')"
    assert stored("runtime") is ortkit.load_runtime()
    with unsupported_before(22):
        assert stored("graph session").function()(x).tolist() == [[-1, 2, -3, 4]]
        assert stored("joined session").function()(x).tolist() == [[0, 2, 0, 4]]


@pytest.mark.parametrize("name", ["session", "function", "options", "run options", "tensor"])
def test_a_newer_format_is_refused(name):
    make, arguments, state, *_ = stored(name).__reduce_ex__(4)
    with pytest.raises(ortkit.UnsupportedError, match="newer ortkit"):
        make(*arguments).__setstate__({**state, "format": 2})


class Tagged(ortkit.Session):
    __slots__ = ("slot",)

    def __init__(self, model, tag):
        super().__init__(model)
        self.tag = self.slot = tag


def test_a_subclass_keeps_its_attributes():
    session = pickle.loads(pickle.dumps(Tagged(models.matmul(W), "mine")))
    assert (type(session), session.tag, session.slot) == (Tagged, "mine", "mine")
    assert (session.run({"x": X})["y"] == X @ W).all()


class Scaler:
    factor = 3

    @ortkit.op("test", name="Other", inputs=["float32"], outputs=["float32"])
    @ortkit.op("test", name="Scale", inputs=["float32"], outputs=["float32"])
    def scale(self, x):
        return x * self.factor


@pytest.mark.parametrize("name", ["Scale", "Other"])
def test_an_op_that_is_a_method_is_declared_once(name):
    nodes = [models.node(name, ["x"], ["y"], domain="test")]
    model = models.build(nodes, [models.tensor("x")], [models.tensor("y")], domains={"test": 1})
    session = pickle.loads(pickle.dumps(ortkit.Session(model, ops=Scaler().scale)))
    assert product(session) == (X * 3).tolist()
