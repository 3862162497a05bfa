"""Which changes to a server's code change a part's digest."""

import pytest

from dsa_kernels.integrations.source import Source

PYTHON = '''
LIMIT = 64

class Indexer:
    def select(self, scores: list, k=2):
        """Chooses."""
        if (k > LIMIT):  # Too many.
            raise ValueError(f"{k=} is past {LIMIT:>{k}}" "!")
        return [*sorted(scores, **{"reverse": True})][:k], 'é'

    def other(self):
        return 1
'''
CPP = """
struct Plan { int threshold; };  // The threshold.
int unrelated = 1;
void run() { if (length <= plan.threshold) short_row(); }
"""
PARTS = ["server.layer:Indexer.select", "server.layer:LIMIT", "server/kernel.cuh:threshold"]


def digests(folder, old="", new=""):
    assert old in PYTHON + CPP
    (folder / "layer.py").write_text(PYTHON.replace(old, new), "utf-8")
    (folder / "kernel.cuh").write_text(CPP.replace(old, new))
    return list(map(Source(folder).digest, PARTS))


def test_every_version_of_python_gives_these_digests(tmp_path):
    assert digests(tmp_path) == ["1628b7fdf4060637", "6226f93f8ad401af", "e03be6a1c22a7904"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# Too many.", ""),
        ("Chooses.", "Selects."),
        ("(k > LIMIT)", "k>LIMIT"),
        ("'é'", '"\\xe9"'),
        ("scores: list, k=2)", "\n  scores: 'list[int]',\n  k: int = 2,\n) -> list"),
        ("return 1", "return 2"),
        ("// The threshold.", "/* A\n; threshold */"),
        ("length <= plan", "length<=\n  plan"),
        ("unrelated = 1", "unrelated = 2"),
    ],
)
def test_comments_formatting_and_other_code_do_not_matter(tmp_path, old, new):
    assert digests(tmp_path, old, new) == digests(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("k > LIMIT", "k >= LIMIT", 0),
        ("k=2", "k=2.0", 0),
        ("[:k]", "[k:]", 0),
        ("    def select", "    @staticmethod\n    def select", 0),
        ("        return [*", "            return [*", 0),
        ("def other(self)", "def select(self)", 0),
        ("LIMIT = 64", "LIMIT = 64\nif True:\n    LIMIT = 32", 1),
        ("int threshold", "long threshold", 2),
        ("length <= plan", "length < plan", 2),
    ],
)
def test_a_change_of_meaning_does(tmp_path, old, new, part):
    pairs = zip(digests(tmp_path, old, new), digests(tmp_path), strict=True)
    assert [index for index, (after, before) in enumerate(pairs) if after != before] == [part]


@pytest.mark.parametrize("new", ["def choose(", "def select(("])
def test_a_part_that_is_missing_or_cannot_be_parsed_has_no_digest(tmp_path, new):
    assert digests(tmp_path, "def select(", new)[0] is None
    assert Source(tmp_path).digest("server.gone:Indexer") is None
