"""Pipelines in PyTorch's modules, loaders, streams and process groups."""

import json
import pickle
import socket

import numpy as np
import pytest

import rpp3d
from rpp3d import transforms as T
from rpp3d.errors import ArgumentTypeError

from support import needs, targets

X = np.random.default_rng(0).random((8, 1, 6, 7, 8), np.float32)


def crops():
    return rpp3d.Pipeline([T.RandomCrop((2, 3, 4))], seed=0)


def augment(pipeline):
    needs.module("torch")
    from rpp3d.integrations.torch import Augment

    return Augment(pipeline)


def origin(patch, sample):
    """Where NumPy finds the patch in the sample."""
    patch = np.asarray(patch)
    (_, d, h, w), *_ = np.argwhere(sample == patch[0, 0, 0, 0]).tolist()
    np.testing.assert_array_equal(patch, sample[:, d : d + 2, h : h + 3, w : w + 4])
    return d, h, w


def origins(patches):
    return [origin(patch, sample) for patch, sample in zip(patches, X, strict=True)]


def test_the_module_augments_only_in_training_and_pickles():
    torch = needs.module("torch")
    model, x = torch.nn.Sequential(augment(crops())), torch.from_numpy(X)
    assert origins(model(x)) != origins(model(x))
    twin = pickle.loads(pickle.dumps(model))
    assert origins(twin(x)) == origins(model(x))
    assert not model.state_dict() and "RandomCrop" in repr(model)
    assert model.eval()(x) is x
    with pytest.raises(ArgumentTypeError, match=r"pass rpp3d.Pipeline\(steps\)"):
        augment([T.RandomFlip()])


def test_ids_and_epoch_fix_a_sample_of_the_module():
    module, x = augment(crops()), needs.module("torch").from_numpy(X)
    first = origins(module(x, ids=list(range(8)), epoch=0))
    assert origin(module(x[5], ids=[5], epoch=0), X[5]) == first[5]
    assert origins(module(x, ids=list(range(8)), epoch=1)) != first


def test_the_module_runs_inside_a_compiled_function():
    torch, module = needs.module("torch"), augment(crops())
    compiled = torch.compile(lambda x: module(x * 1) * 1, backend="eager")
    assert origins(compiled(torch.from_numpy(X))) != origins(compiled(torch.from_numpy(X)))


class Cases:
    def __init__(self):
        self.pipeline = crops()

    def __len__(self):
        return len(X)

    def __getitem__(self, n):
        return self.pipeline(X[n], ids=[n], epoch=3), self.pipeline(X[n])


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_give_the_values_of_the_main_process(method):
    data, cases = needs.module("torch.utils.data"), Cases()
    expected = origins(cases.pipeline(X, ids=list(range(8)), epoch=3))  # before the fork
    loader = data.DataLoader(cases, None, num_workers=2, multiprocessing_context=method)
    fixed, free = map(origins, zip(*loader, strict=True))
    assert fixed == expected
    assert free[::2] != free[1::2]


@pytest.mark.parametrize("name", ["torch-gpu"])
def test_the_module_follows_a_transfer_on_a_side_stream(name):
    torch = targets.open_target(name).torch
    module, pinned = augment(crops()), torch.from_numpy(X).pin_memory()
    ids = list(range(8))
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        x = torch.zeros(X.shape, device="cuda")
        for _ in range(2):  # the first round loads kernels and fills the allocator
            stream.synchronize()
            x.zero_()
            torch.cuda._sleep(1 << 30)
            got = module(x.copy_(pinned, non_blocking=True), ids=ids, epoch=0)
        assert not stream.query()
    torch.cuda.current_stream().wait_stream(stream)
    assert origins(got.cpu()) == origins(module(pinned, ids=ids, epoch=0))


RANKS = """
import json, sys, torch, torch.distributed as dist, rpp3d
from rpp3d.integrations.torch import Augment
dist.init_process_group("gloo")
module = Augment(rpp3d.Pipeline.load(sys.argv[1] + "/crops.toml"))
x, both = torch.load(sys.argv[1] + "/x.pt"), [None, None]
dist.all_gather_object(both, [module(x).tolist(), module(x, ids=[*range(8)], epoch=0).tolist()])
if dist.get_rank() == 0:
    with open(sys.argv[1] + "/both.json", "w") as file:
        json.dump(both, file)
dist.destroy_process_group()
"""


def test_two_ranks_under_torchrun_differ_unless_ids_are_given(tmp_path):
    torch = needs.module("torch")
    crops().save(tmp_path / "crops.toml")
    torch.save(torch.from_numpy(X), tmp_path / "x.pt")
    (tmp_path / "ranks.py").write_text(RANKS)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = (
        f"--nproc-per-node=2 --master-addr=127.0.0.1 --local-addr=127.0.0.1 --master-port={port}"
    )
    script = tmp_path / "ranks.py"
    needs.python(
        "-m", "torch.distributed.run", *options.split(), script, tmp_path, GLOO_SOCKET_IFNAME="lo"
    )
    first, second = json.loads((tmp_path / "both.json").read_text())
    assert origins(first[0]) != origins(second[0])
    assert origins(first[1]) == origins(second[1]) == origins(crops()(X, ids=[*range(8)], epoch=0))


def test_a_missing_tool_is_named_with_its_pip_line():
    program = "import sys; sys.modules['torch'] = None; import rpp3d.integrations.torch"
    assert "pip install torch" in needs.python("-c", program, ok=False).stderr
