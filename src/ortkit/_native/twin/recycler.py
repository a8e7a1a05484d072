"""recycler.c has no twin: the engine allocates on threads that must not wait for the GIL."""


def new_recycler(source: int) -> int:
    return 0


def empty_recycler(recycler: int) -> None:
    """There is none."""
