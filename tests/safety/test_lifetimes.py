"""Any order of close, del and cycle collection is safe."""

from pathlib import Path

import pytest
from support import run_python, since
from support.scenarios import prepare

# glibc then overwrites what is freed, so that a stale read gives a wrong value.
POISONED = {"MALLOC_PERTURB_": "165"}
PATHS = pytest.mark.parametrize(
    "env", [POISONED, {**POISONED, "ORTKIT_PURE_PYTHON": "1"}], ids=["compiled", "twin"]
)


@PATHS
def test_random_sequences(tmp_path, env):
    since(20)
    machine = Path(__file__).with_name("lifetimes.py")
    code = f"""
        import runpy
        runpy.run_path({str(machine)!r}, run_name="__main__")
    """
    run_python(code, prepare(tmp_path), 30, env=env, timeout=200)


@PATHS
def test_every_order_of_giving_up_a_chain(env):
    code = """
        import gc, itertools
        from ortkit.handle import live_handles

        model, x = models.relu(), np.ones((2000, 4), np.float32)
        gc.freeze()
        for order, how in itertools.product(itertools.permutations(range(5)), range(3)):
            session = ortkit.Session(model, arena=True, threads=1)
            allocator = session.allocator()
            tensor = ortkit.Tensor.zeros(x.shape, allocator=allocator)
            chain = [session, session.function(), allocator, tensor, tensor.numpy()]
            del session, allocator, tensor
            chain[4][:] = 1
            output = chain[1](chain[3])
            for index in order:
                if how == 1 and hasattr(chain[index], "close"):
                    chain[index].close()
                garbage, chain[index] = [chain[index]], None
                if how == 2:
                    garbage.append(garbage)
                del garbage
                gc.collect()
                assert chain[4] is None or (chain[4] == 1).all()
            assert (output == 1).all() and not live_handles(), (order, how, live_handles())
    """
    run_python(code, env=env)


@PATHS
def test_closing_from_inside_a_call_or_a_finalizer(env):
    code = """
        import gc
        from ortkit.handle import live_handles

        class Closing:
            def __array__(self, dtype=None, copy=None):
                session.close()
                tensor.close()
                return np.float32([1, 2])

        class Late:
            def __del__(self):
                try:
                    print(self.session.run({"x": [[1, 1, 1, 1]]})["y"].sum() == 4)
                except ortkit.ClosedError:
                    print(True)

        session = ortkit.Session(models.sum_and_difference())
        tensor = ortkit.Tensor.zeros(2, allocator=session.allocator())
        print(session.run({"a": tensor, "b": Closing()})["sum"].tolist())
        loaded, late = ortkit.Session(models.relu()), Late()
        late.session, late.cycle = loaded, late
        del loaded, late
        gc.collect()
        assert not live_handles()
    """
    assert run_python(code, env=env).splitlines() == ["[1.0, 2.0]", "True"]
