"""Every Python example in the README and the docs runs, and every link leads somewhere."""

import re

import pytest

from helpers import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^( *)```(?:python|py)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"```.*?```", re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")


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


def broken_links(page):
    for path, anchor in LINK.findall(FENCED.sub("", page.read_text())):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"{path}#{anchor}"


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", FENCED.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    assert [(page.name, link) for page in PAGES for link in broken_links(page)] == []


def test_a_missing_page_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("## Top-k's rows\n[a](#top-ks-rows) [b](page.md#rows) [c](gone.md)")
    assert list(broken_links(page)) == ["page.md#rows", "gone.md#"]


def test_a_broken_example_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nk = 0\n```\n\n- Then:\n  ```python\n  1 / k\n  ```\n")
    with pytest.raises(ZeroDivisionError) as failure:
        run_examples(page)
    assert failure.traceback[-1].lineno + 1 == 7


def test_every_make_target_in_the_manual_exists():
    targets = set(" ".join(re.findall(r"(?m)^([\w -]+):", (ROOT / "Makefile").read_text())).split())
    named = {
        name for page in PAGES for name in re.findall(r"(?m)(?:^|`)make ([\w-]+)", page.read_text())
    }
    assert named and named <= targets
