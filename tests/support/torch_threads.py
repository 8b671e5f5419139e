"""PyTorch's threads spin while they wait, which costs a tiny network far more than its work."""

import contextlib
import importlib.util


@contextlib.contextmanager
def one_torch_thread():
    if not importlib.util.find_spec("torch"):
        yield
        return
    torch = importlib.import_module("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
