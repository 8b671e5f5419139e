"""A pipeline as plain values, and those as a TOML file."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from rpp3d import transforms
from rpp3d.atomic import replacing
from rpp3d.errors import ArgumentError, ArgumentTypeError, unknown, within
from rpp3d.pipeline.draw import check_version
from rpp3d.pipeline.options import DEFAULTS, without_defaults
from rpp3d.transforms.distributions import Distribution, Uniform
from rpp3d.transforms.settings import Settings
from rpp3d.transforms.step import MAX_STEPS, Step

_VERSION = 1
_TYPES = {
    name: kind for name in transforms.__all__ if isinstance(kind := getattr(transforms, name), type)
}
_WITH_CODE = [name for name, kind in _TYPES.items() if getattr(kind, "_holds_code", False)]
_MAX_DEPTH = 32
_MAX_FILE_BYTES = 16 << 20
# tomllib's time and memory grow with the square of a key's parts.
_LONG_KEY = r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){64}"""

T = TypeVar("T")


def to_record(steps: tuple[Step, ...], options: Mapping[str, Any]) -> dict[str, Any]:
    chosen = without_defaults(options)
    if "roles" in chosen:  # TOML has no None
        chosen["roles"] = {key: role or "none" for key, role in chosen["roles"].items()}
    return {"version": _VERSION, **chosen, "steps": _to_plain(steps)}


def from_record(record: Any) -> tuple[list[Step], dict[str, Any]]:
    """The steps and the keyword arguments of the pipeline that a record describes."""
    if not isinstance(record, Mapping):
        raise ArgumentTypeError(f"a pipeline's record is a mapping, not a {type(record).__name__}")
    options = dict(record)
    check_version(options.pop("version", 1), _VERSION, "pipeline")
    _check_keys(options, ["version", "steps", *DEFAULTS])
    if "steps" not in options:
        raise ArgumentError("the key 'steps' is missing; in TOML, begin each step with [[steps]]")
    if isinstance(roles := options.get("roles"), Mapping):
        options["roles"] = {key: None if role == "none" else role for key, role in roles.items()}
    return _read_steps(options.pop("steps")), options


def _holds_code(name: str) -> str:
    return f"{'an' if name[0] in 'AEIOU' else 'a'} {name} holds code, which a file cannot"


def _to_plain(value: Any) -> Any:
    if isinstance(value, Uniform) and not value.log:
        return [value.low, value.high]
    if getattr(value, "_holds_code", False):
        name = type(value).__name__
        raise ArgumentError(f"{_holds_code(name)}; pickle the pipeline instead")
    if isinstance(value, Settings):
        if type(value) not in _TYPES.values():
            raise ArgumentError(
                f"{type(value).__name__} is not from rpp3d.transforms, so no file could be read "
                "back with it; pickle the pipeline instead"
            )
        return {"type": type(value).__name__, **_to_plain(value._chosen())}
    if isinstance(value, Mapping):
        return {key: _to_plain(item) for key, item in value.items()}
    return [_to_plain(item) for item in value] if isinstance(value, tuple) else value


def _check_keys(given: Iterable[Any], known: Iterable[str]) -> None:
    names = list(known)
    for key in given:
        if key not in names:
            raise ArgumentError(unknown("key", key, names))


def _read_steps(tables: Any, depth: int = 0) -> list[Any]:
    if not isinstance(tables, list | tuple):
        raise ArgumentTypeError(
            "steps must be a list of tables; in TOML, begin each with [[steps]]"
        )
    if len(tables) > MAX_STEPS:
        raise ArgumentError(f"there are {len(tables)} steps; the limit is {MAX_STEPS}")
    steps = []
    for number, table in enumerate(tables, 1):
        with within(f"step {number}"):
            steps.append(_read(table, Step, depth))
    return steps


def _read(table: Any, base: type, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise ArgumentError(f"steps are nested more than {_MAX_DEPTH} deep")
    known: dict[str, Any] = {
        name: kind
        for name, kind in _TYPES.items()
        if issubclass(kind, base) and name not in _WITH_CODE
    }
    if not isinstance(table, Mapping) or "type" not in table:
        raise ArgumentError(
            f"{table!r} has no key 'type', which must name one of {', '.join(known)}"
        )
    values = dict(table)
    if (name := values.pop("type")) in _WITH_CODE:
        raise ArgumentError(f"{_holds_code(name)}; add it in Python")
    if not isinstance(name, str) or name not in known:
        raise ArgumentError(unknown("type", name, known))
    fields = dataclasses.fields(known[name])
    with within(name):
        if stray := [key for key in values if key == "version" or key in DEFAULTS]:
            raise ArgumentError(
                f"{stray[0]!r} is a key of the pipeline; in TOML, put it above the first [[steps]]"
            )
        _check_keys(values, (field.name for field in fields))
        for field in fields:
            if field.name not in values and field.default is dataclasses.MISSING:
                raise ArgumentError(f"the key {field.name!r} is missing")
        for key, value in values.items():
            with within(key):
                if key == "steps":
                    values[key] = _read_steps(value, depth + 1)
                elif key == "step":
                    values[key] = _read(value, Step, depth + 1)
                else:
                    values[key] = _value(value, depth)
    return known[name](**values)


def _value(value: Any, depth: int, levels: int = 2) -> Any:
    """Finds distributions, also within so many `levels` of lists and mappings."""
    if isinstance(value, Mapping) and "type" in value:
        return _read(value, Distribution, depth + (levels < 2))
    if levels and isinstance(value, Mapping):
        return {key: _value(item, depth, levels - 1) for key, item in value.items()}
    if levels and isinstance(value, list):
        return [_value(item, depth, levels - 1) for item in value]
    return value


def read_toml(path: Any, make: Callable[[dict[str, Any]], T]) -> T:
    """Gives a file's record to `make`, whose errors then name the file too."""
    with _as_path(path).open("rb") as file, within(os.fspath(path)):
        return make(_parsed(file))


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"path is {path!r}; expected the name of a file")
    return Path(path)


def _parsed(file: BinaryIO) -> dict[str, Any]:
    import tomllib

    if len(data := file.read(_MAX_FILE_BYTES + 1)) > _MAX_FILE_BYTES:
        raise ArgumentError(f"a pipeline file may have up to {_MAX_FILE_BYTES} bytes")
    try:
        if not re.search(_LONG_KEY, text := data.decode("utf-8-sig")):
            return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"it is not TOML in UTF-8: {error}") from None
    raise ArgumentError("a dotted key may have up to 64 parts")


def write_toml(record: dict[str, Any], path: Any) -> None:
    """The standard library reads TOML but does not write it."""
    tables = [{k: v for k, v in record.items() if k != "steps" or not v}, *record["steps"]]
    text = "\n[[steps]]\n".join("".join(f"{line}\n" for line in _pairs(table)) for table in tables)
    with replacing(_as_path(path)) as partial:
        partial.write_text(text, encoding="utf-8")


def _pairs(table: Mapping[str, Any]) -> list[str]:
    return [
        f"{k if re.fullmatch(r'[A-Za-z0-9_-]+', k) else _toml(k)} = {_toml(v)}"
        for k, v in table.items()
    ]


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_pairs(value))} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return repr(value)
