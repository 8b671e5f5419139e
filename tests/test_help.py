"""Every public name has types, and a docstring with its arguments and an example that runs."""

import doctest
import inspect
import pkgutil
import re
import runpy
import typing
from types import SimpleNamespace

import numpy as np
import pytest

import rpp3d.integrations

from support import needs

reference = SimpleNamespace(**runpy.run_path(needs.ROOT / "docs" / "make_reference.py"))
MODULES = [
    "rpp3d",
    *(f"rpp3d.{name}" for name in ("data", "io", "presets", "rpp", "transforms")),
    *(
        f"rpp3d.integrations.{found.name}"
        for found in pkgutil.iter_modules(rpp3d.integrations.__path__)
        if not found.name.startswith("_")
    ),
]
FRAMEWORKS = {"monai": "monai", "nnunet": "nnunetv2", "torch": "torch"}


@pytest.fixture(params=MODULES)
def module(request):
    if framework := FRAMEWORKS.get(request.param.rpartition(".")[2]):
        needs.module(framework)
    return pkgutil.resolve_name(request.param)


def public(module):
    values = {name: getattr(module, name) for name in module.__all__}
    return {name: value for name, value in values.items() if not inspect.ismodule(value)}


def with_members(module):
    for name, value in public(module).items():
        yield name, value
        yield from ((f"{name}.{n}", held) for n, held in reference.members(value).items())


def test_a_docstring_explains_just_the_arguments_that_there_are(module):
    wrong = {}
    for name, value in with_members(module):
        entries = reference.arguments((value.__doc__ and inspect.getdoc(value)) or "")
        explained = sorted(argument for names, _ in entries for argument in names)
        expected = sorted(parameter.name for parameter in reference.parameters(value) or ())
        if not value.__doc__ or explained != expected:
            wrong[name] = set(explained) ^ set(expected)
    assert not wrong


def test_nothing_is_typed_as_any(module):
    vague, untyped = (typing.Any, "Any", inspect.Parameter.empty), []
    for name, value in with_members(module):
        given = reference.parameters(value) or ()
        untyped += [f"{name}({p.name})" for p in given if p.annotation in vague]
        if inspect.isroutine(value) and inspect.signature(value).return_annotation in vague:
            untyped.append(f"{name}()")
    assert not untyped


def test_each_name_has_an_example_that_runs(module, tmp_path, monkeypatch):
    """An example may take `np`, `rpp3d` and `T` as imported, and must import all else."""
    monkeypatch.chdir(tmp_path)
    runner, without = doctest.DocTestRunner(), []
    for name, value in [(module.__name__, module), *with_members(module)]:
        scope = {"np": np, "rpp3d": rpp3d, "T": rpp3d.transforms}
        examples = doctest.DocTestParser().get_doctest(value.__doc__ or "", scope, name, None, 0)
        for framework in re.findall(r">>> (?:import|from) (?!rpp3d)(\w+)", examples.docstring):
            needs.module(framework)
        if not runner.run(examples).attempted and "." not in name and name != "rpp3d":
            without.append(name)
    assert not without and not runner.failures


def test_the_reference_has_each_name_once(module):
    texts = (page.read_text(encoding="utf-8") for page in reference.PAGES)
    named = [
        n for text in texts for _, names in reference.REGION.findall(text) for n in names.split()
    ]
    assert not [name for name in public(module) if named.count(f"{module.__name__}.{name}") != 1]


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_a_reference_page_is_up_to_date(page):
    text = page.read_text(encoding="utf-8")
    for name, framework in FRAMEWORKS.items():
        if f"rpp3d.integrations.{name}." in text:
            needs.module(framework)
    assert text == reference.filled(text), "run python docs/make_reference.py"


def test_a_type_checker_knows_that_a_tensor_gives_a_tensor():
    needs.module("mypy"), needs.module("torch")
    programs = sorted((needs.ROOT / "tests").rglob("typed_*.py"))
    done = needs.python("-m", "mypy", *programs, cwd=needs.ROOT)
    assert f"no issues found in {len(programs)} source files" in done.stdout
