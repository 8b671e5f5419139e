"""The keyword arguments of a Pipeline, checked and in the form in which they are stored."""

from collections.abc import Mapping
from typing import Any

from rpp3d.geometry.dtypes import as_dtype
from rpp3d.geometry.layouts import check_layout
from rpp3d.geometry.parameters import integer
from rpp3d.transforms import fields

DEFAULTS: dict[str, Any] = {
    "seed": None,
    "layout": "NCDHW",
    "dtype": None,
    "fuse": True,
    "roles": {},
    "label_interpolation": "label",
}
_read_interpolation = fields.one_of(("label", "nearest"))


def read_options(
    seed: Any, roles: Any, layout: Any, dtype: Any, fuse: Any, label_interpolation: Any
) -> dict[str, Any]:
    check_layout(layout)
    return {
        "seed": None if seed is None else integer(seed, "seed"),
        "layout": layout,
        "dtype": _read_dtype(dtype),
        "fuse": fields.flag(fuse, "fuse"),
        "roles": fields.read_roles(roles or {}, "roles"),
        "label_interpolation": _read_interpolation(label_interpolation, "label_interpolation"),
    }


def without_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value != DEFAULTS[name]}


def _read_dtype(dtype: Any) -> str | dict[str, str] | None:
    if not isinstance(dtype, Mapping):
        return None if dtype is None else as_dtype(dtype).name
    return {
        fields.text(key, "a key of dtype"): as_dtype(value, f"dtype[{key!r}]").name
        for key, value in dtype.items()
    }
