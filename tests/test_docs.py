import re

import pytest

from support import needs

PAGES = [needs.ROOT / "README.md", *sorted((needs.ROOT / "docs").glob("*.md"))]
EXAMPLES = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, scope = page.read_text(), {}
    for example in EXAMPLES.findall(text):
        for name in re.findall(r"^(?:import|from) (\w+)", example, re.MULTILINE):
            if name != "rpp3d":
                needs.module(name)
        exec(compile(example, page.name, "exec"), scope)
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
