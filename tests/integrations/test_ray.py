"""What `--ray` asks of Ray. No cluster starts here; test_cli_augment.py runs one."""

import contextlib
import pickle
import sys
import types
from unittest import mock

import pytest

import rpp3d
from rpp3d.integrations import ray as integration


class Renamed:
    def start_dashboard(self):
        """Takes the place of start_api_server."""

    def start_head_processes(self):
        self.start_dashboard()


class Bypassed(Renamed):
    start_api_server = Renamed.start_dashboard


@pytest.mark.parametrize("node", [None, Renamed, Bypassed])
def test_a_ray_that_starts_differently_is_refused_before_it_starts(monkeypatch, node):
    monkeypatch.setitem(sys.modules, "ray._private.node", types.SimpleNamespace(Node=node))
    ray = mock.Mock(__version__="2.99.0")
    with pytest.raises(rpp3d.Error, match=r"Ray 2\.99\.0 .* Fix: pip install.* RAY_ADDRESS"):
        integration._connect(ray, "local")
    ray.init.assert_not_called()


def test_gpu_tasks_run_in_a_pool_of_actors_with_one_gpu_each(monkeypatch):
    ray = mock.Mock(cloudpickle=pickle, cluster_resources=lambda: {"GPU": 2.0})
    monkeypatch.setattr(integration, "_cluster", lambda: contextlib.nullcontext(ray))
    monkeypatch.setenv("RPP3D_NUM_THREADS", "1")

    def flat_map(worker, **options):
        assert options == {"compute": ray.data.ActorPoolStrategy.return_value} | needed
        (rows,), actor = ray.data.from_items.call_args.args, worker()
        return mock.Mock(iter_rows=lambda: [result for row in rows for result in actor(row)])

    needed = {"num_cpus": 1, "num_gpus": 1}
    ray.data.from_items.return_value.flat_map = flat_map
    assert list(integration.flat_map(range, list, [1, 2, 3], needs_gpu=True)) == [0, 0, 1, 0, 1, 2]
    ray.data.ActorPoolStrategy.assert_called_once_with(min_size=1, max_size=2)
