"""A Dask client for the length of one job, and the errors that a cluster can cause."""

import logging
import signal
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from pusu.errors import MissingExtraError, OptionError, PusuError
from pusu.messages import Message, Parameter
from pusu.native.threads import get_thread_count

try:
    import dask.config
    import dask.utils
    from distributed import Client, KilledWorker, LocalCluster, as_completed
    from distributed.comm import CommClosedError
    from distributed.deploy import Cluster
except ImportError:
    raise MissingExtraError(Message("Running on a cluster"), "cluster") from None

__all__ = ["Client", "as_completed", "open_client"]  # the rest of the package takes Dask from here

_LOOPBACK = "127.0.0.1"
_LOCAL_CONFIG = {
    "distributed.scheduler.http.routes": (),
    "distributed.worker.http.routes": (),
    # These two cost counting a third of its time: the profiler, and a page fault for every fresh array.
    "distributed.worker.profile.enabled": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
# A model is sent as a task argument: scattered data cannot be recomputed when its worker dies.
_LARGE_TASK_CONFIG = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


@contextmanager
def open_client(cluster: Any, n_jobs: int | None) -> Iterator[Client]:
    """`cluster` is an address, a Dask client or cluster, or "local" for `n_jobs` processes. Waits for a worker."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LARGE_TASK_CONFIG))
        if isinstance(cluster, Client):
            client = cluster
        else:
            client = stack.enter_context(
                _open_local_client(get_thread_count(n_jobs)) if cluster == "local" else _connect(cluster)
            )
        if client.status != "running":
            raise PusuError("the Dask client is closed, or has lost its scheduler.\nConnect it again.")
        address = client.scheduler.address
        try:
            pending_task = client.submit(int, pure=False)  # an adaptive cluster starts workers only for a task
            stack.callback(pending_task.release)
            _require_workers(client, address)
            yield client
        except KilledWorker as error:
            raise PusuError(
                t"{error.allowed_failures + 1} workers died on the same task, the last at {error.last_worker.address}."
                t"\nSee their logs. If memory ran out, give them more, or fewer threads, "
                t"or use {Parameter('ngrams', 1)}."
            ) from error
        except (CancelledError, CommClosedError) as error:
            raise PusuError(
                t"lost the Dask scheduler at {address}, or it cancelled the work.\nSee its log, and try again."
            ) from error


@contextmanager
def _open_local_client(workers: int) -> Iterator[Client]:
    with dask.config.set(_LOCAL_CONFIG):
        try:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host=_LOOPBACK,
                # Dask always opens an HTTP port. With no address it would take 8787, and warn if that is in use.
                dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        except RuntimeError as error:
            raise PusuError(
                "cannot start local workers.\n"
                'Each one imports the main script, so keep its work under: if __name__ == "__main__":'
            ) from error
        with cluster, _connect(cluster) as client:
            client.run(_ignore_interrupts)
            yield client


def _ignore_interrupts() -> None:
    """Ctrl-C reaches every process of the command. The client stops the others, with no tracebacks."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _connect(cluster: Any) -> Client:
    invalid_cluster = OptionError(
        t"The cluster cannot be {cluster!r}.\n"
        t'Give a Dask scheduler\'s address, such as tcp://scheduler:8786, or "local".'
    )
    if not (isinstance(cluster, Cluster) or (isinstance(cluster, str) and cluster.strip())):
        raise invalid_cluster
    try:
        return Client(cluster, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise invalid_cluster from error
    except OSError as error:
        raise PusuError(
            t"cannot reach a Dask scheduler at {cluster}.\n"
            t"Check the address and that dask scheduler is running there, or use {Parameter('cluster', 'local')}."
        ) from error


def _require_workers(client: Client, address: str) -> None:
    """Another version might tokenize differently, which nothing later would notice."""
    timeout = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    try:
        # A job queue or a cloud can take minutes to start an adaptive cluster's first worker.
        client.wait_for_workers(1, None if getattr(client.cluster, "_adaptive", None) else timeout)
    except TimeoutError:
        raise PusuError(t"the Dask scheduler at {address} has no workers.\nStart some: dask worker {address}") from None
    worker_versions = client.run(version, "pusu", on_error="return")
    try:
        scheduler_version = client.run_on_scheduler(version, "pusu")
    except PackageNotFoundError as error:
        scheduler_version = error
    versions = {Message(t"scheduler at {address}"): scheduler_version}
    versions |= {Message(t"worker at {worker_address}"): result for worker_address, result in worker_versions.items()}
    expected = version("pusu")
    for node, actual in versions.items():
        # Any other error comes from a worker that has just disconnected.
        if isinstance(actual, PackageNotFoundError | str) and actual != expected:
            installed = f"pusu {actual}" if isinstance(actual, str) else Message("no pusu")
            raise PusuError(
                t"the Dask {node} has {installed}, and this is pusu {expected}."
                t"\nInstall this version, with the cluster extra, on the scheduler and every worker."
            )
