"""What a test needs of the machine. It is skipped without it, unless that was promised."""

import functools
import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rpp3d
from rpp3d.backends import registry

ROOT = Path(__file__).parents[2]
# A list of names, or "all": everything that needs no GPU.
PROMISED = set(filter(None, os.environ.get("RPP3D_TEST_REQUIRE", "").split(",")))
GPUS = {"torch-gpu", "cupy"}


def missing(name, reason):
    if name in PROMISED or ("all" in PROMISED and name not in GPUS):
        pytest.fail(f"{name} is required: {reason}")
    pytest.skip(f"{name}: {reason}")


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError as error:
        return missing(name, error)


@functools.cache
def _compiler(arch):
    try:
        return registry.compiler(arch)
    except rpp3d.Error as error:
        return error


def compiler(arch):
    found = _compiler(arch)
    return missing(arch, found) if isinstance(found, Exception) else found


def shared_data():
    if not (folder := os.environ.get("RPP3D_TEST_DATA")):
        pytest.skip("RPP3D_TEST_DATA is not set")
    return Path(folder)


def python(*arguments, cwd=None, ok=True, **environment):
    """Runs Python in a new process. A variable set to None is removed."""
    env = {k: str(v) for k, v in (os.environ | environment).items() if v is not None}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, env=env, cwd=cwd, capture_output=True, encoding="utf-8", timeout=600
    )
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    return done
