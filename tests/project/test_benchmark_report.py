"""What is printed of a run, and what the docs say of the recorded ones."""

import re
import shutil

import pytest

from benchmarks import indexer, summaries, tables, targets
from benchmarks.engine.results import SAME_LOGPROBS, EngineRun, Figure
from benchmarks.results import Result, Run
from build_scripts.manifest import VERSION
from helpers import ROOT
from helpers.made_up_run import made_up_run

GRAPHS = "Decode step of 1x128K: its graphs on the GPU, ms"


@pytest.fixture
def report():
    return pytest.importorskip("benchmarks.report", reason="it needs matplotlib")


def test_the_tables_have_every_time(tmp_path, capsys):
    made_up_run().save(tmp_path / "run.json")
    tables.main([str(tmp_path / "run.json")])
    printed = capsys.readouterr().out
    assert "| won | 1.0 | 8.0 | 0.1 wrong | 0.2 padded | 8.00 |" in printed
    assert "- won: PyTorch is given 9 scores." in printed
    assert "| behind | 4.0 | 6.0 | 2.0 | - | 0.50 (lost) |" in printed
    assert "Not installed: sglang-kernel." in printed


def test_a_missing_run_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        tables.main([str(tmp_path / "typo.json")])
    assert f"no such file: {tmp_path / 'typo.json'}" in capsys.readouterr().err


def test_the_docs_give_the_recorded_runs_figures(report):
    for name, text in report.pages_of(ROOT).items():
        assert text == (ROOT / name).read_text(), "run python -m benchmarks.report"


@pytest.fixture
def rewritten(report, tmp_path):
    """The README and the page, in a checkout whose only runs are these."""
    (tmp_path / "docs").mkdir()
    for name in (report.README, report.PAGE):
        shutil.copy(ROOT / name, tmp_path / name)

    def rewrite(*results, version=VERSION, figures=()):
        run = made_up_run()
        run.environment |= {"dsa-kernels": f"{version}+sm90", "sglang-kernel": "9.9"}
        run.results += results
        run.save(tmp_path / report.RUNS / "run.json")
        engine = EngineRun(run.environment | {"dsa-kernels": VERSION}, [*figures])
        engine.save(tmp_path / report.RUNS / "engine/run.json")
        report.main(["--root", str(tmp_path)])
        return [(tmp_path / name).read_text() for name in (report.README, report.PAGE)]

    return rewrite


def test_new_runs_replace_every_figure(rewritten, report, tmp_path):
    readme, page = rewritten()
    assert r"| On GPU \| \<b\>\$1\</b\> |" in readme
    assert "| Top-k | 2.00x | 0.50x: behind |" in readme
    assert "| `serving` | loop | SGLang, DeepSelect | 2.00x | 0.50x: behind | 1/2 |" in page
    assert "- serving over the best of SGLang, DeepSelect: wanted mean 1.4x" in page
    assert "No run of `paged` or `raw` or `hard`" in page
    assert set(re.findall(r"\d\.\d\dx", readme + page)) == {"0.50x", "1.00x", "2.00x"}
    assert (tmp_path / report.CHART).read_bytes().startswith(b"\x89PNG")

    (tmp_path / report.README).write_text("no markers")
    with pytest.raises(SystemExit, match="must hold <!-- reasons -->"):
        rewritten()


def test_the_readmes_worst_case_is_of_every_set(rewritten):
    times = {"ours": 10.0, "sglang": 1.0}
    readme, _ = rewritten(*(Result("sweep", "odd", name, "ok", us) for name, us in times.items()))
    assert "| Top-k | 0.10x to 2.00x | 0.10x: odd |" in readme


def test_wrong_winners_are_counted_by_their_input(rewritten):
    cases = {
        "decode 8x8K": "ok",
        "decode 1x1M": "wrong",
        "decode 7x256K": "wrong",
        "ordinary relu 8x8K": "wrong",
        "spike 8x128K": "wrong",
        "adversarial ladder 1x1M": "wrong",
    }
    results = [Result("sweep", case, "sgl-kernel", status, 1.0) for case, status in cases.items()]
    results += [Result("sweep", case, "ours", "ok", 1.0) for case in cases]
    readme, _ = rewritten(*results)
    assert "sglang-kernel 9.9 chose wrong tokens in 5 of 6 " in readme
    assert re.search("2 had normal.* rows of 256K or more, 1 had many .* 2 had .* hard", readme)
    assert "always right: ours." in readme

    readme, _ = rewritten(Result("sweep", "decode 1x1M", "ours", "wrong", 1.0))
    assert "ours chose wrong tokens in 1 of 1 " in readme


def test_only_runs_of_an_older_version_get_a_caveat(rewritten):
    assert "The top-k figures are of version 0.0.1, not yet" in rewritten(version="0.0.1")[0]
    assert "are of version" not in rewritten()[0]


def test_the_readme_has_the_engines_at_default_settings(rewritten):
    readme, page = rewritten(
        figures=[
            Figure("sglang-v32", "Plain", SAME_LOGPROBS, [1], [3]),
            Figure("sglang-v32", "Plain", "Prefill of 128K, ms", [400.0], [200.0]),
            Figure("sglang-v32", "Plain", "Decode step of 1x128K, ms", [4.0], [3.0]),
            Figure("sglang-v32", "Plain", GRAPHS, [1.0], [1.5]),
            Figure("sglang-glm", "Plain, other", GRAPHS, [1.0], [2.5]),
            Figure("spec", "Drafts", "Prefill of 128K, ms", [100.0], [900.0]),
        ]
    )
    assert "gave 3 different sets of logprobs. With the plugin they gave 1." in readme
    assert "Plain gains 0.50x in prefill and 1.50x to 2.50x in decode" in readme
    assert "waits for the host, and runs at 0.75x." in readme
    assert "Drafts" not in readme
    assert "| 200 → 400 (target 1.05x: **missed**) | - | 900 → 100 |" in page


def test_deepgemm_is_compared_apart_from_sglang():
    times = {"ours": 2.0, "sglang": 4.0, "deepgemm": 1.0}
    run = Run({}, [Result("indexer-decode", "case", name, "ok", us) for name, us in times.items()])
    compared = [(each.peers, each.speedups["case"]) for each in summaries.comparisons(run)]
    assert compared == [(["sglang"], 2.0), (["deepgemm"], 0.5)]


def test_a_set_without_peers_is_held_against_its_easy_cases():
    times = {"extend packed": 4.0, "extend apart": 1.0}
    run = Run({}, [Result("batches", case, "ours", "ok", us) for case, us in times.items()])
    assert [each.speedups for each in summaries.comparisons(run)] == [{"extend packed": 0.25}]


def test_the_indexers_sets_are_labelled_with_the_method_that_times_them():
    run = Run({"method": "layer"})
    for case in indexer.CASES:
        assert (run.method_of(case.set) == "loop") == case.always_loops


def test_the_slowest_awkward_case_stands_for_its_kind():
    times = {"decode 8x8K": 1.0, "ordinary relu 8x8K": 2.5, "ordinary masked 8x8K": 1.5}
    results = [Result("sweep", case, "ours", "ok", us) for case, us in times.items()]
    [standing] = targets.slowdowns(Run({"device": "cuda", "method": "loop"}, results))
    assert standing.subject.startswith("worst of 2 ordinary cases: ordinary relu 8x8K")
    assert (standing.measured, standing.verdict) == ("2.50x", "MISSED")


@pytest.mark.parametrize(("host_us", "verdict"), [(24.0, "met"), (26.0, "MISSED")])
def test_the_copys_host_time_is_that_of_our_slowest_case(host_us, verdict):
    times = [("x1", "ours", 20.0), ("x3", "ours", host_us), ("x3", "torch", 99.0)]
    results = [Result("copy", case, name, "ok", 1.0, us) for case, name, us in times]
    [standing] = targets.standings(Run({"device": "cuda", "method": "layer"}, results))
    assert (standing.measured, standing.verdict) == (f"{host_us} us", verdict)
