"""Fills the reference pages from the docstrings, so that the manual and help() are one text.

    python docs/make_reference.py [PAGE ...]

A page names what it wants between two comments, and all that lies between them is replaced:

    <!-- from help(): rpp3d.flip rpp3d.ROI -->
    <!-- end -->
"""

import inspect
import pkgutil
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

PAGES = sorted((Path(__file__).parent / "reference").glob("*.md"))
REGION = re.compile(
    r"(?P<start><!-- from help\(\): (?P<names>[\w.\s]+?) -->\n).*?<!-- end -->", re.S
)
ARGUMENTS = re.compile(r"^Args:\n((?:    .*\n?)+)", re.M)
EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.M)
# A framework calls these methods, and documents them.
HOOKS = {"Augment.extra_repr", "Augmentd.randomize"}
# Users name these classes to nnU-Net, or to `except`, and never call them.
NEVER_CALLED = {"Error", "nnUNetPredictor_rpp3d", "nnUNetTrainerDA5_rpp3d", "nnUNetTrainer_rpp3d"}


def members(value: Any) -> dict[str, Any]:
    """The methods and properties that users call. Of a step, only the constructor is for them."""
    if not inspect.isclass(value) or value.__name__ in NEVER_CALLED:
        return {}
    names = () if value.__module__.startswith("rpp3d.transforms") else vars(value)
    found = {n: getattr(value, n) for n in names if n == "__call__" or not n.startswith("_")}
    return {
        name: held
        for name, held in found.items()
        if (inspect.isroutine(held) or isinstance(held, property))
        and f"{value.__name__}.{name}" not in HOOKS
    }


def parameters(value: Any) -> list[inspect.Parameter] | None:
    """The parameters of a function or a class, or None for what users do not call."""
    if not callable(value) or value.__name__ in NEVER_CALLED:
        return None
    return [p for p in inspect.signature(value).parameters.values() if p.name != "self"]


def arguments(docstring: str) -> list[tuple[list[str], str]]:
    """The entries under "Args:", each with its names and its text."""
    section = ARGUMENTS.search(docstring)
    entries = re.split(r"\n(?! )", textwrap.dedent(section[1]).strip()) if section else []
    pairs = (entry.split(": ", 1) for entry in entries)
    return [(names.split(", "), re.sub(r"\n +", "\n  ", text)) for names, text in pairs]


def _markdown(docstring: str) -> str:
    items = "".join(f"- `{'`, `'.join(names)}`: {text}\n" for names, text in arguments(docstring))
    listed = ARGUMENTS.sub(lambda _: items, docstring)
    return EXAMPLE.sub(lambda example: f"```pycon\n{example[0]}\n```", listed).strip()


def _entry(name: str, value: Any, heading: str = "###") -> str:
    text = _markdown(inspect.getdoc(value) or "")
    if inspect.ismodule(value):
        return text
    parts = [f"{heading} `{name}`"]
    if (given := parameters(value)) is not None:
        call = name + str(inspect.Signature([p.replace(annotation=p.empty) for p in given]))
        parts.append(f"```text\n{textwrap.fill(call, 100, subsequent_indent='    ')}\n```")
    inner = [_entry(f"{name}.{n}", held, heading + "#") for n, held in members(value).items()]
    return "\n\n".join([*parts, text, *inner])


def filled(text: str) -> str:
    """The text of a page, with its regions as the docstrings now have them."""

    def fill(region: re.Match[str]) -> str:
        names = region["names"].split()
        entries = [_entry(name.rpartition(".")[2], pkgutil.resolve_name(name)) for name in names]
        return "\n\n".join([region["start"].rstrip(), *entries, "<!-- end -->"])

    return REGION.sub(fill, text)


if __name__ == "__main__":
    for page in [Path(name) for name in sys.argv[1:]] or PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
