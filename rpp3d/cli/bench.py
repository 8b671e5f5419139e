"""Times rpp3d on this machine, with the benchmarks that the package carries."""

import importlib
import importlib.util
import sys
from pathlib import Path

from rpp3d.backends.kernel import SOURCES
from rpp3d.cli.devices import first_backend, open_backend
from rpp3d.errors import BackendError
from rpp3d.optional import need

_PACKAGE = "rpp3d.benchmarks"


def bench(groups: list[str], backend: str | None, no_peers: bool, chart: Path | None) -> None:
    torch, _ = need("torch"), need("scipy")
    if backend is None:
        backend = first_backend()[0]
    else:
        open_backend(backend)
    if backend != "cpu" and not torch.cuda.is_available():
        raise BackendError(
            f"the benchmarks hold their data in PyTorch, and {torch.__version__} sees no GPU. "
            "Fix: install a build of PyTorch for this GPU, or pass --backend cpu"
        )
    if _PACKAGE not in sys.modules:  # like the kernels, they lie beside the package in a checkout
        spec = importlib.util.spec_from_file_location(
            _PACKAGE, SOURCES.with_name("benchmarks") / "__init__.py"
        )
        assert spec
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_PACKAGE}.suite").run(groups, backend != "cpu", not no_peers, chart)
