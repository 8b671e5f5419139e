"""Imports a package that only some calls need."""

import importlib
import shlex
from typing import Any

from rpp3d.errors import BackendError


class _MissingError(BackendError, ImportError):
    """An optional package cannot be imported."""


def need(module: str, requirement: str | None = None) -> Any:
    """Imports a module, or says how to install it. `requirement` is its name for pip."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = shlex.quote(requirement or module.partition(".")[0])
        raise _MissingError(f"{module} is needed ({error}). Fix: pip install {package}") from None
