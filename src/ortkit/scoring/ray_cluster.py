"""Reach Ray: the caller's instance, a cluster, or a local instance that stays on loopback."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

from ortkit._base.wording import import_extra
from ortkit.errors import FailError, OptionError

NO_REPORTS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
}
# Despite its name this holds on Linux too. Without it Ray swaps a loopback address for the one
# that faces the internet, which it finds by opening a socket towards a public host.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_LOCAL_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_OBJECT_STORE_BYTES = 1 << 30


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """The `ray` module, connected. Only a connection that was made here is ended."""
    with ExitStack() as stack:
        stack.enter_context(_environment(NO_REPORTS))
        ray = import_extra("ray", extra="ray", purpose="The Ray engine")
        if not ray.is_initialized():
            if address in (None, "local") or str(address).rpartition(":")[0] in _LOCAL_HOSTS:
                stack.enter_context(_environment(_LOOPBACK))
                constants = ray._private.ray_constants  # read at import, for this process
                stack.enter_context(mock.patch.object(constants, "ENABLE_RAY_CLUSTER", False))
            stack.enter_context(_notices_to_stderr(ray._private.worker))
            stack.callback(ray.shutdown)
            with _stdout_to_stderr():
                _start(ray) if address in (None, "local") else _join(ray, str(address))
        elif address not in (None, "auto", current := ray.get_runtime_context().gcs_address):
            raise OptionError(f"This process already uses Ray at {current}, not at {address}.")
        yield ray


def _start(ray: Any) -> None:
    from ray._private import accelerators, node

    # A count that is given is not probed for. For a TPU, Ray would ask the cloud's metadata host.
    absent = dict.fromkeys(accelerators.get_all_accelerator_resource_names() - {"GPU"}, 0)
    # The API server starts even with no dashboard, and asks the metadata hosts of three clouds
    # even with usage statistics off. No setting prevents that, and Ray Data does not need it.
    with mock.patch.object(node.Node, "start_api_server", return_value=None):
        ray.init(
            "local",
            num_gpus=0,
            resources=absent,
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )


def _join(ray: Any, address: str) -> None:
    if "://" in address:
        raise OptionError(f"Ray Data cannot run through {address}. Give the head's HOST:PORT.")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise FailError(f"Cannot join the Ray cluster at {address}: {error}") from error


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _notices_to_stderr(worker: Any) -> AbstractContextManager[object]:
    """Ray tells of a lost worker on stdout, whatever its logging settings."""
    printer = worker.print_to_stdstream

    def to_stderr(data: dict[str, Any], ignore_prefix: bool) -> None:
        printer(data | {"is_err": True}, ignore_prefix)

    return mock.patch.object(worker, "print_to_stdstream", to_stderr)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """By descriptor, which also covers Ray's C++ and the processes that it starts."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
