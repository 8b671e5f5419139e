"""A kernel's source text, and the layout of its arguments as that text declares it."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# The runtimes take 4 KB of arguments, and HIP appends 256 bytes of its own.
MAX_ARGUMENT_BYTES = 4096 - 256
MAX_THREADS = 256

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds the sources inside the package; a checkout, beside it.
SOURCES = next(p for p in (_PACKAGE / "hip_src", _PACKAGE.parent / "hip_src") if p.is_dir())

_INCLUDE = re.compile(r'^#include "(.+)"\n|^#pragma once\n', re.MULTILINE)
_SCALAR = re.compile(r"([iuf])(8|16|32|64)")


class Kernel(NamedTuple):
    """A variant of a kernel: a file in hip_src and its macros, which hold no text of the user's."""

    family: str
    macros: tuple[tuple[str, int | str], ...]
    inline: bool = True  # whether the jobs travel in the arguments
    checked: bool = False  # whether it tests each access; see checking.py

    def __str__(self) -> str:
        return f"{self.family}({', '.join(f'{name}={value}' for name, value in self.macros)})"

    @property
    def entry(self) -> str:
        return f"rpp3d_{self.family}"

    def struct(self, name: str) -> np.dtype[Any]:
        return _struct(self.family, self.macros, name)

    def jobs(self, count: int, fields: Mapping[str, Any] | None = None) -> NDArray[np.void]:
        """A table of jobs that holds these fields, each with one row or `count`, and else zeros."""
        table = np.zeros(count, self.struct("Job"))
        for name, value in (fields or {}).items():
            table[name] = value
        return table

    @property
    def capacity(self) -> int:
        """How many jobs fit in the arguments."""
        header = self.struct("Launch").itemsize + self.struct("Shared").itemsize
        return (MAX_ARGUMENT_BYTES - header) // self.struct("Job").itemsize if self.inline else 0

    @property
    def arguments(self) -> np.dtype[Any]:
        fields: list[Any] = [("launch", self.struct("Launch")), ("shared", self.struct("Shared"))]
        return np.dtype([*fields, ("jobs", self.struct("Job"), (self.capacity,))], align=True)

    def source(self, gpu: bool) -> str:
        macros = {
            "RPP3D_CPU": int(not gpu),
            "RPP3D_CHECKED": int(self.checked),
            "KERNEL_NAME": self.entry,
            "MAX_THREADS": MAX_THREADS,
            "INLINE_JOBS": self.capacity,
            "ARGUMENT_BYTES": self.arguments.itemsize,
            "JOB_BYTES": self.struct("Job").itemsize,
            **dict(self.macros),
        }
        return "".join(f"#define {k} {v}\n" for k, v in macros.items()) + _text(self.family)


def kernel(family: str, **macros: int | str) -> Kernel:
    values = {name: v if isinstance(v, str) else int(v) for name, v in macros.items()}
    return Kernel(family, tuple(values.items()))


@functools.cache
def _text(family: str) -> str:
    """The file with each header pasted in once, so that the text alone decides the binary."""
    seen = set()

    def expand(name: str | None) -> str:
        if name is None or name in seen:
            return ""
        seen.add(name)
        return _INCLUDE.sub(lambda m: expand(m[1]), (SOURCES / name).read_text(encoding="utf-8"))

    (path,) = SOURCES.glob(f"*/{family}.hip")
    return expand(str(path.relative_to(SOURCES)))


@functools.cache
def _struct(family: str, macros: tuple[tuple[str, int | str], ...], name: str) -> np.dtype[Any]:
    """Reads a struct of scalars, other such structs and arrays of either.

    Types and lengths may be macros, and fields may stand between `#if MACRO` and `#endif`.
    """
    values = dict(macros)
    name = str(values.get(name, name))
    if scalar := _SCALAR.fullmatch(name):
        return np.dtype(f"{scalar[1]}{int(scalar[2]) // 8}")
    text = re.sub(r"//.*", "", _text(family))
    (body,) = re.findall(rf"^struct {name} {{(.*?)}};", text, re.MULTILINE | re.DOTALL)
    body = re.sub(r"(?s)#if (\w+)(.*?)#endif", lambda m: m[2] if values.get(m[1]) else "", body)
    fields = []
    for declaration in body.split(";")[:-1]:
        kind, names = declaration.split(None, 1)
        for field in names.split(","):
            label, *dims = re.findall(r"\w+", field)
            fields.append(
                (label, _struct(family, macros, kind), tuple(int(values.get(d, d)) for d in dims))
            )
    return np.dtype(fields, align=True)
