"""The manual against the code: its examples, links and commands."""

import re

import pytest

from rpp3d.cli.main import main

from support import needs

DOCS = needs.ROOT / "docs"
PAGES = [needs.ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(needs.ROOT)))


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
