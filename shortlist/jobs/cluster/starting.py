"""Start a Ray that stays on this machine, or join a cluster."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from shortlist.errors import JobStopped

logger = logging.getLogger("shortlist")

_CONNECT_SECONDS = 10
_QUIET = {"logging_level": logging.CRITICAL, "log_to_driver": False}
_LOCAL_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    # Despite its name, on every system this keeps Ray's servers on the loopback interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextmanager
def connected(address: str | None, workers: int) -> Iterator[Any]:
    """Give the `ray` module, connected until the block ends. A caller's own connection is used."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, {} if address else _LOCAL_SETTINGS))
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints there when a worker dies.
        import ray

        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            handler = signal.getsignal(signal.SIGTERM)
            if address:
                _join(ray, address)
            else:
                stack.enter_context(_local_ray(ray, workers))
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler)  # `ray.init` has taken it for itself.
        if (cpus := ray.cluster_resources().get("CPU", 0)) < workers:
            logger.warning(
                f"Ray has {cpus:g} CPUs for {workers} workers. If the job stands still, lower "
                "--workers or add nodes."
            )
        yield ray


@contextmanager
def _local_ray(ray: Any, workers: int) -> Iterator[None]:
    import psutil  # Ray brings it.

    earlier = psutil.Process().children()
    # Even with the dashboard and usage statistics off, Ray's API server asks cloud metadata
    # addresses where it runs. No setting stops that, and a job needs no API server. These names
    # are private, so pyproject.toml allows only versions on which tests/jobs/test_ray.py passed.
    with (
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        ray.init("local", num_cpus=workers, include_dashboard=False, **_QUIET)
    servers = [child for child in psutil.Process().children() if child not in earlier]
    try:
        yield
    finally:
        # A worker that hangs as it exits would outlive `ray.shutdown`.
        started = []
        for server in servers:
            with suppress(psutil.Error):
                started += server.children(recursive=True)
        ray.shutdown()
        for process in started:
            with suppress(psutil.Error):
                process.kill()


def _join(ray: Any, address: str) -> None:
    try:
        # Ray itself would try an address that nobody listens on for over ten minutes.
        if (place := urlsplit(f"//{address}")).port:
            socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
        ray.init(address, **_QUIET)
    except (OSError, ValueError, RuntimeError) as error:
        raise JobStopped(f"Cannot join the Ray cluster at {address}: {error}.") from None
