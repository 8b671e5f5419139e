"""The manual against the code: its examples, links, signatures and commands."""

import doctest
import importlib
import inspect
import pkgutil
import re

import numpy as np
import pytest

import rpp3d.integrations
from rpp3d.cli.main import main

from support import needs

DOCS = needs.ROOT / "docs"
PAGES = [needs.ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(needs.ROOT)))

MODULES = [
    "rpp3d",
    *(f"rpp3d.{name}" for name in ("data", "io", "presets", "rpp", "transforms")),
    *(
        f"rpp3d.integrations.{found.name}"
        for found in pkgutil.iter_modules(rpp3d.integrations.__path__)
        if not found.name.startswith("_")
    ),
]
# Only named: users do not call them. The classes for nnU-Net are also slow to import.
NAMED = {"Error", "nnUNetPredictor_rpp3d", "nnUNetTrainerDA5_rpp3d", "nnUNetTrainer_rpp3d"}
# Methods that a framework calls, and documents.
HOOKS = {"Augment.extra_repr", "Augmentd.__call__", "Augmentd.randomize"}


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", read(page))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    for example in blocks(read(page), "python"):
        for name in re.findall(r"^(?:import|from) (\w+)", example, re.MULTILINE):
            if name != "rpp3d":
                needs.module(name)
        exec(compile(example, page.name, "exec"), scope)


@each_page
def test_links_lead_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}


def reference(module):
    """RPP's calls have their own page, since some share a name with a function."""
    pages = (DOCS / "reference").glob("*.md")
    return "\n".join(read(p) for p in pages if (p.stem == "rpp") == (module == "rpp3d.rpp"))


def documented(text):
    """Each `name(parameters)` in a text block, where indented lines continue one."""
    lines = re.sub(r"\n +", " ", "".join(blocks(text, "text"))).splitlines()
    pairs = (line.removesuffix(")").split("(", 1) for line in lines)
    scope = {"Normal": rpp3d.transforms.Normal, "Uniform": rpp3d.transforms.Uniform}
    return {name: inspect.signature(eval(f"lambda {given}: 0", scope)) for name, given in pairs}


def signature(function):
    given = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in given if p.name != "self"])


def members(cls):
    """Of a step or a distribution, only the constructor is for users."""
    names = () if cls.__module__.startswith("rpp3d.transforms") else vars(cls)
    return {n: getattr(cls, n) for n in names if n == "__call__" or not n.startswith("_")}


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_has_every_public_name_and_its_signature(module):
    if (framework := module.removeprefix("rpp3d.integrations.")) in ("monai", "torch"):
        needs.module(framework)
    imported, text = importlib.import_module(module), reference(module)
    expected, named = {}, NAMED.intersection(imported.__all__)
    for name in set(imported.__all__) - NAMED:
        if not inspect.ismodule(value := getattr(imported, name)):
            expected[name] = signature(value)
        for member, held in members(value).items() if inspect.isclass(value) else ():
            if inspect.isroutine(held) and f"{name}.{member}" not in HOOKS:
                expected[f"{name}.{member}"] = signature(held)
            elif isinstance(held, property):
                named.add(member)
    given = documented(text)
    assert {name: given.get(name) for name in expected} == expected
    assert not [name for name in named if not re.search(rf"[`.]{name}`", text)]


@pytest.mark.parametrize(
    "module",
    [
        "rpp3d",
        "rpp3d.data",
        "rpp3d.io",
        "rpp3d.presets",
        "rpp3d.transforms",
        "rpp3d.integrations.monai",
    ],
)
def test_the_examples_of_help_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if module.endswith("monai"):
        needs.module("monai")
    imported, runner = importlib.import_module(module), doctest.DocTestRunner()
    public = {name: getattr(imported, name) for name in imported.__all__}
    for name, value in public.items():
        scope = {**public, "np": np, "rpp3d": rpp3d}
        for example in doctest.DocTestFinder(recurse=False).find(value, name, globs=scope):
            runner.run(example)
    assert runner.tries and not runner.failures


def test_the_reference_has_every_command_and_option(capsys):
    def help_of(*command):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
        return capsys.readouterr().out

    text = read(DOCS / "reference" / "command-line.md")
    commands = re.findall(r"^    (\w+)", help_of(), re.MULTILINE)
    assert "augment" in commands
    for command in commands:
        assert f"| `rpp3d {command}" in text
        for option in set(re.findall(r"--[\w-]+", help_of(command))) - {"--help"}:
            assert re.search(rf"{option}[ `\]]", text), (command, option)
