"""Runs the tasks of `rpp3d augment --ray` on Ray Data. It has no public names."""

import contextlib
import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeVar
from unittest import mock

from rpp3d.errors import BackendError
from rpp3d.optional import need

__all__: list[str] = []

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
_MOST_ATTEMPTS = 2
# Ray reads these when it is imported. Without the first, it listens on the machine's own address.
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


class _Attempts:
    """An actor that counts starts, as Ray Data would repeat for ever a task that kills workers."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def may_start(self, task: int) -> bool:
        self._counts[task] += 1
        return self._counts[task] <= _MOST_ATTEMPTS


def flat_map(
    function: Callable[[_Task], Iterable[_Result]],
    give_up: Callable[[_Task], Iterable[_Result]],
    tasks: Sequence[_Task],
    *,
    needs_gpu: bool,
) -> Generator[_Result, None, None]:
    """Yields the results of all tasks, in any order. One that kills workers goes to `give_up`."""
    if not tasks:
        return
    with _cluster() as ray:
        gpus = int(ray.cluster_resources().get("GPU", 0))
        if needs_gpu and not gpus:
            raise BackendError("the Ray cluster has no GPU. Fix: pass --backend cpu")
        pickle, attempts = ray.cloudpickle, ray.remote(num_cpus=0)(_Attempts).remote()

        def run(row: dict[str, Any]) -> list[dict[str, Any]]:
            os.environ.setdefault("RPP3D_NUM_THREADS", "1")  # Ray gives each core a task
            chosen = function if ray.get(attempts.may_start.remote(int(row["n"]))) else give_up
            return [{"results": pickle.dumps(list(chosen(pickle.loads(row["task"]))))}]

        class GpuWorker:
            """An actor, which keeps its GPU. Ray ends a process after each plain task on one."""

            def __call__(self, row: dict[str, Any]) -> list[dict[str, Any]]:
                return run(row)

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        rows = [{"n": n, "task": pickle.dumps(task)} for n, task in enumerate(tasks)]
        dataset = ray.data.from_items(rows, override_num_blocks=min(len(rows), 4096))
        if needs_gpu:
            pool = ray.data.ActorPoolStrategy(min_size=1, max_size=min(gpus, len(rows)))
            dataset = dataset.flat_map(GpuWorker, compute=pool, num_cpus=1, num_gpus=1)
        else:
            dataset = dataset.flat_map(run, num_cpus=1)
        try:
            for row in dataset.iter_rows():
                yield from pickle.loads(row["results"])
        except ray.exceptions.RayError as error:
            raise BackendError(f"Ray failed; run again to resume. {error}") from None


@contextlib.contextmanager
def _cluster() -> Iterator[Any]:
    """Joins the cluster at RAY_ADDRESS, or else starts one for this process on 127.0.0.1."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    with mock.patch.dict(os.environ, _PRIVATE if address == "local" else {}):
        need("ray.data", "ray[data]")
        ray = need("ray")
        if ray.is_initialized():
            yield ray
            return
        try:
            _connect(ray, address)
            yield ray
        finally:
            ray.shutdown()


def _connect(ray: Any, address: str) -> None:
    try:
        if address != "local":
            ray.init(address, logging_level=logging.ERROR)
            return
        # Even with the dashboard and usage statistics off, the API server asks three clouds'
        # metadata services where it is. Ray has no option for that, and Ray Data runs without it.
        with mock.patch.object(_node_class(ray), "start_api_server"):
            ray.init(
                "local",
                include_dashboard=False,
                logging_level=logging.ERROR,
                object_store_memory=128 << 20,  # only names pass through it
                _node_ip_address="127.0.0.1",
            )
    except Exception as error:  # a start that times out raises no finer kind
        raise BackendError(f"cannot use the Ray cluster {address!r}: {error}") from None


def _node_class(ray: Any) -> Any:
    """Ray's private class, if it still starts the API server through the method that we replace."""
    node = getattr(sys.modules.get("ray._private.node"), "Node", None)
    starter = getattr(getattr(node, "start_head_processes", None), "__code__", None)
    if starter and "start_api_server" in starter.co_names and hasattr(node, "start_api_server"):
        return node
    raise BackendError(
        f"Ray {ray.__version__} starts a cluster in a way that rpp3d cannot keep to this machine. "
        "Fix: pip install 'ray[data]==2.61.*', or start a cluster yourself and set RAY_ADDRESS"
    )
