"""Every Python example in the README and the docs runs."""

import re

import pytest

from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^( *)```(?:python|py)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def run_examples(page):
    """A page's examples run in order and share their variables, as for a reader pasting them."""
    text = page.read_text()
    variables = {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        source = re.sub(f"(?m)^{example[1]}", "", example[2])
        # Blank lines ahead make a traceback give the line of the page.
        source = "\n" * text.count("\n", 0, example.start(2)) + source
        exec(compile(source, str(page), "exec"), variables)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run_examples(page)


def test_a_broken_example_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nk = 0\n```\n\n- Then:\n  ```python\n  1 / k\n  ```\n")
    with pytest.raises(ZeroDivisionError) as failure:
        run_examples(page)
    assert failure.traceback[-1].lineno + 1 == 7
