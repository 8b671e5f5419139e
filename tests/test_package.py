import ast
import zipfile

from support import needs

LAYERS = [
    "errors",
    "atomic",
    "optional",
    "geometry",
    "arrays",
    "backends",
    "ops",
    "transforms",
    "pipeline",
    "io",
    "data",
    "integrations",
    "rpp",
    "cli",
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


def test_imports_run_one_way():
    for path in (needs.ROOT / "rpp3d").glob("*/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rpp3d."):
                used = node.module.split(".")[1]
                assert LAYERS.index(used) <= LAYERS.index(path.parent.name), (path, used)
