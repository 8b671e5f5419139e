import ast
import graphlib
import zipfile

from support import needs

LAYERS = [
    "errors",
    "atomic",
    "optional",
    "memory",
    "progress",
    "geometry",
    "seeds",
    "arrays",
    "backends",
    "kernels",
    "program",
    "ops",
    "catalogue",
    "transforms",
    "pipeline",
    "presets",
    "io",
    "prediction",
    "data",
    "integrations",
    "rpp",
    "cli",
    "__main__",
]


def test_a_wheel_works_outside_the_checkout(tmp_path):
    needs.module("hatchling")
    needs.python("-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=needs.ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    program = """
import numpy as np, rpp3d
x = np.arange(24).reshape(2, 3, 4)
assert (rpp3d.flip(x, "H") == x[:, ::-1]).all()
print(rpp3d.__file__)
"""
    done = needs.python("-c", program, cwd=tmp_path, PYTHONPATH=tmp_path / "site")
    assert done.stdout.startswith(str(tmp_path))
    assert (tmp_path / "site" / "rpp3d" / "py.typed").exists()


def test_import_needs_numpy_alone():
    program = """
import sys, numpy
before = set(sys.modules)
from rpp3d import *
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert set(needs.python("-c", program).stdout.split()) - {"numpy"} == {"rpp3d"}


def imported_layers(path):
    """A name from the package's top, which gathers all layers, counts as the command line's."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name
                package, layer, *_ = *name.split("."), None
                if package == "rpp3d":
                    yield layer if layer in LAYERS else "cli"


def test_imports_run_one_way():
    root = needs.ROOT / "rpp3d"
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for used in imported_layers(path):
            assert LAYERS.index(used) <= LAYERS.index(own), (path, used)


def test_no_module_imports_itself_in_a_circle():
    """Imports within functions count too."""
    paths = set((needs.ROOT / "rpp3d").rglob("*.py")) - {needs.ROOT / "rpp3d" / "__init__.py"}
    modules = {".".join(p.relative_to(needs.ROOT).with_suffix("").parts): p for p in paths}
    graph = {
        name: {
            imported
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.ImportFrom)
            for imported in (node.module, *(f"{node.module}.{a.name}" for a in node.names))
        }
        for name, path in modules.items()
    }
    assert set(modules) <= set(graphlib.TopologicalSorter(graph).static_order())
