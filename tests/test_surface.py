"""What has been released stays: names, signatures and the commands' flags. Additions pass.

`python tests/test_surface.py` adds what is new to the record, and keeps what was broken.
"""

import argparse
import importlib
import inspect
import json
from pathlib import Path

import pytest

from rpp3d.cli.main import _parser

from support import needs

RECORD = Path(__file__).parent / "stored" / "surface.json"
MODULES = [
    "rpp3d",
    *(f"rpp3d.{name}" for name in ("transforms", "presets", "io", "data", "rpp")),
    *(f"rpp3d.integrations.{name}" for name in ("torch", "monai", "nnunet")),
]
PROTOCOLS = ("__call__", "__iter__", "__len__")


def parameters(value):
    """Such as ["x", "axes='W'", "*", "out=None"], or None for what cannot be called."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return None
    function = value.__init__ if inspect.isclass(value) else value
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind == parameter.KEYWORD_ONLY and "*" not in found:
            found.append("*")
        found.append(str(parameter.replace(annotation=parameter.empty)))
    return found[found[:1] == ["self"] :]


def module_surface(module):
    found = {}
    for name in module.__all__:
        found[name] = parameters(value := getattr(module, name))
        for base in reversed(value.__mro__) if inspect.isclass(value) else ():
            if base.__module__.startswith("rpp3d"):
                fields = dict.fromkeys(inspect.get_annotations(base))
                for member in fields | vars(base):
                    if not member.startswith("_") or member in PROTOCOLS:
                        method = None if member in fields else getattr(value, member)
                        found[f"{name}.{member}"] = parameters(method)
    return found


def command_surface():
    """Each command's positional arguments in order, then its flags, with their choices."""
    (commands,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    found = {}
    for name, parser in commands.choices.items():
        places, flags = [], []
        for action in parser._actions:
            default = "" if action.required else f"={action.default}"
            if not action.option_strings:
                places.append(action.metavar + default)
            for flag in action.option_strings:
                flags.append(flag + default)
                found[f"{name} {flag} takes {action.nargs}"] = None
                found |= {f"{name} {flag} {choice}": None for choice in action.choices or ()}
        found[name] = [*places, "*", *flags]
    return found


def serves(new, old):
    """Whether every call that fitted the old parameters means the same with the new."""
    if old is None or new is None:
        return old is new
    by_place = old[: old.index("*")] if "*" in old else [p for p in old if p[0] != "*"]

    def kept(was, now):
        return now == was or ("=" not in was and now.startswith(f"{was}="))

    return (
        len(new) >= len(by_place)
        and all(map(kept, by_place, new))
        and all(was == "*" or any(kept(was, now) for now in new) for was in old)
        and all(now in old or "=" in now or now[0] == "*" for now in new)
    )


def check(part, now):
    broken = {
        name: (old, now.get(name, "gone"))
        for name, old in json.loads(RECORD.read_text())[part].items()
        if name not in now or not serves(now[name], old)
    }
    assert not broken


@pytest.mark.parametrize("name", MODULES)
def test_a_module_keeps_its_names_and_signatures(name):
    if name.startswith("rpp3d.integrations."):
        needs.module(name.rpartition(".")[2].replace("nnunet", "nnunetv2"))
    check(name, module_surface(importlib.import_module(name)))


def test_commands_keep_their_flags():
    check("commands", command_surface())


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("x a=1 * b=2", True),
        ("x=0 a=1 c=0 b=2 * d=3", True),
        ("y a=1 * b=2", False),
        ("x a=2 * b=2", False),
        ("x a * b=2", False),
        ("x c=0 a=1 * b=2", False),
        ("x * a=1 b=2", False),
        ("x a=1", False),
        ("x a=1 * b=2 c", False),
    ],
)
def test_only_additions_pass(new, fits):
    assert serves(new.split(), ["x", "a=1", "*", "b=2"]) is fits


def extend_record():
    old = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    now = {name: module_surface(importlib.import_module(name)) for name in MODULES}
    parts = []
    for part, entries in (now | {"commands": command_surface()}).items():
        for name, was in old.get(part, {}).items():
            if name not in entries or not serves(entries[name], was):
                entries[name] = was
        lines = (f"  {json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries))
        parts.append(f' "{part}": {{\n' + ",\n".join(lines) + "\n }")
    RECORD.write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    extend_record()
