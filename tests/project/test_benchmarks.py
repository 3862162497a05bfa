"""The benchmark's checks, filters and bookkeeping. Nothing here asserts a speed."""

import importlib
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from benchmarks import indexer, options, recorded_peers, runner, targets, topk
from benchmarks.distributions import HARD
from benchmarks.measure import compile_side_by_side, measure
from benchmarks.results import CONTENDERS, OURS, SETS, Result, Run
from dsa_kernels._bench.case import Contender, Refused
from dsa_kernels._families import FAMILIES
from helpers import ROOT
from helpers.made_up_run import made_up_run

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
BY_NAME = {case.name: case for case in runner.CASES}

PAGED = topk.TopkCase("serving", "paged", (3000, 5000), page_size=64, calls=2)
RAGGED = topk.TopkCase(
    "sweep", "ragged", (3000, 5000), ragged=True, capacity=0, starts=(1, 2), calls=2
)
SMALL_CASES = [
    PAGED,
    RAGGED,
    replace(PAGED, label="ties", distribution="ties", page_size=1),
    replace(PAGED, label="cold bf16", dtype=torch.bfloat16, k=512, cold=True),
    *(BY_NAME[name] for name in ("rotary gqa 64", "rotary mla 64", "copy 1x8K x1", "copy 1x8K x3")),
]


def measure_as(monkeypatch, case, name, bind, module="torch"):
    monkeypatch.setitem(case.contenders, name, Contender(module, bind))
    return measure(case, name, case.workload("cpu"), "cpu")


def test_every_name_in_the_benchmarks_lists_is_known():
    sets = {case.set for case in runner.CASES}
    assert sets == SETS.keys()
    assert len(BY_NAME) == len(runner.CASES)
    assert {name for case in runner.CASES for name in case.contenders} <= CONTENDERS.keys()
    for target in targets.LAYER_TARGETS + targets.LOOP_TARGETS + targets.CPU_TARGETS:
        assert target.cases in BY_NAME or target.cases in sets
    assert {name for *pair, _ in targets.NEIGHBOURS for name in pair} <= BY_NAME.keys()


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_a_speed_target(family):
    cases = importlib.import_module(f"benchmarks.{family}").CASES
    aimed_at = {target.cases for target in targets.LAYER_TARGETS + targets.LOOP_TARGETS}
    assert any({case.set, case.name} & aimed_at for case in cases)


def test_an_uneven_batch_has_the_work_of_its_even_one():
    for uneven, even in targets.EVEN_BATCHES:
        assert BY_NAME[uneven].elements == pytest.approx(BY_NAME[even].elements, rel=0.04)


def test_the_indexers_check_takes_only_the_best_slots():
    case = indexer.IndexerCase("indexer-verify", "small", 32, ((2, 4096), (2, 3008)))
    workload = case.workload("cpu")
    for name in ("ours", "torch"):
        assert measure(case, name, workload, "cpu").status == "ok"
    winners = case.contenders["torch"].bind(torch, workload)()
    slots = workload.table[1, 0] * 64 + torch.arange(64)
    a_loser = slots[~torch.isin(slots, winners[3])][0]
    for wrong in (a_loser, winners[3, 1], -1):
        spoilt = winners.clone()
        spoilt[3, 0] = wrong
        assert not workload.is_right(spoilt, bit_for_bit=False)


def test_decode_hides_its_lengths_in_a_wide_buffer():
    workload = BY_NAME["decode 1x8K"].workload("cpu")
    assert workload.scores.shape == workload.table.shape == (1, 131_072)
    assert workload.lengths.tolist() == [8192]


def test_spike_has_its_bands_shuffled():
    row = HARD["spike"](torch.randn(1, 40_000))[0]
    counts = torch.histogram(row, torch.tensor([48, 63.9, 70, 70.5, 80, 95])).hist
    assert counts.tolist() == pytest.approx([4500, 4000, 31_200, 0, 300], abs=1)
    assert 100 < (row[:20_000] >= 80).sum() < 200


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", SMALL_CASES, ids=lambda case: case.name)
def test_built_in_contenders_are_right_and_timed(case, device):
    workload = case.workload(device)
    for name in case.contenders.keys() & {*OURS, "memory", "torch"}:
        result = measure(case, name, workload, device)
        is_padded = name == "torch" and isinstance(case, topk.TopkCase)
        assert (name, result.status) == (name, "padded" if is_padded else "ok")
        assert result.us > 0


@pytest.mark.parametrize(
    ("case", "status", "note"),
    [
        (replace(PAGED, lengths=(5000, 5000)), "ok", ""),
        (PAGED, "padded", "given 10,000 scores where the rows hold 8,000"),
        (
            replace(RAGGED, lengths=(5000, 5000)),
            "padded",
            "given 10,004 scores where the rows hold 10,000",
        ),
    ],
    ids=["even", "lengths", "starts"],
)
def test_no_speedup_is_taken_over_pytorch_with_more_work(case, status, note):
    results = [measure(case, name, case.workload("cpu"), "cpu") for name in ("ours", "torch")]
    assert (results[1].status, results[1].note) == (status, note)
    assert (Run({}, results).speedup(case.name) is None) == (status == "padded")


@pytest.mark.parametrize("file", sorted(ROOT.glob("benchmarks/runs/*.json")), ids=lambda f: f.name)
def test_recorded_runs_mark_pytorch_on_uneven_rows(file):
    timed = [r for r in Run.load(file).results if r.contender == "torch" and r.us]
    cases = [BY_NAME[r.case] for r in timed if isinstance(BY_NAME[r.case], topk.TopkCase)]
    uneven = [case.name for case in cases if len(set(case.lengths)) > 1 or any(case.starts)]
    assert [r.case for r in timed if r.status == "padded"] == uneven


@pytest.mark.gpu
def test_the_memory_bound_loads_each_live_score_once():
    from benchmarks import memory_bounds

    ones = torch.ones(3, 16_384, dtype=torch.int32, device="cuda")
    ends = torch.tensor([4, 5000, 16_384], dtype=torch.int32, device="cuda")
    assert memory_bounds.read(ones, ends)().sum(dim=1).tolist() == ends.tolist()


@pytest.mark.parametrize("case", SMALL_CASES[4:], ids=lambda case: case.name)
def test_an_idle_contender_is_wrong_even_after_a_right_one(monkeypatch, case):
    workload = case.workload("cpu")
    assert measure(case, "ours", workload, "cpu").status == "ok"
    monkeypatch.setitem(case.contenders, "sglang", Contender("torch", lambda *_: lambda: None))
    assert measure(case, "sglang", workload, "cpu").status == "wrong"


def with_first_slot(w, slot):
    output = w.expected.clone()
    output[0, 0] = slot
    return output


def a_loser(w):
    column = int(w.starts[0] + w.scores[0, w.starts[0] :][:3000].argmin())
    slot = column if w.table is None else w.table[0, column // 64] * 64 + column % 64
    return with_first_slot(w, slot)


@pytest.mark.parametrize("case", [PAGED, RAGGED], ids=lambda case: case.name)
@pytest.mark.parametrize(
    "answer", [a_loser, lambda w: with_first_slot(w, -1), lambda w: w.expected.flip(0)]
)
def test_a_wrong_peer_is_marked_and_still_timed(monkeypatch, case, answer):
    result = measure_as(monkeypatch, case, "sglang", lambda _, w: answer(w).clone)
    assert result.status == "wrong"
    assert result.cell() == f"{result.us:.1f} wrong"


def test_tied_scores_do_not_excuse_a_repeated_or_outside_position():
    workload = replace(RAGGED, distribution="equal").workload("cpu")
    assert workload.is_right(workload.expected + 100, bit_for_bit=False)
    for column in (workload.expected[0, 1], 0, 3001):
        assert not workload.is_right(with_first_slot(workload, column), bit_for_bit=False)


@pytest.mark.parametrize(("name", "status"), [("sglang", "ok"), ("ours", "wrong")])
def test_only_peers_may_choose_their_order(monkeypatch, name, status):
    module = "dsa_kernels" if name == "ours" else "torch"
    result = measure_as(monkeypatch, PAGED, name, lambda _, w: w.expected.flip(1).clone, module)
    assert result.status == status


def test_absent_refusing_and_failing_peers_are_recorded(monkeypatch):
    def refuse(*_):
        raise Refused("not this k")

    assert measure_as(monkeypatch, PAGED, "sglang", None, "no_such_peer").status == "absent"
    assert measure_as(monkeypatch, PAGED, "sglang", refuse).status == "refused"
    assert compile_side_by_side([(PAGED, "sglang")], "cpu") == {}
    failed = measure_as(monkeypatch, PAGED, "sglang", lambda *_: lambda: 1 / 0)
    assert (failed.status, failed.note) == ("failed", "ZeroDivisionError: division by zero")
    errors = compile_side_by_side([(PAGED, "sglang")], "cpu")
    assert errors == {(PAGED.smallest(), "sglang"): failed.note}


def test_filters():
    def entries(device, *arguments):
        return [
            (c.name, name) for c, name in runner.select_entries(options.parse(arguments), device)
        ]

    assert entries("cuda", "--set", "hard", "--case", "8x128k ties", "--contender", "ours") == [
        ("ties 8x128K", "ours")
    ]
    assert [name for _, name in entries("cpu", "--case", "decode mixed")] == [
        "memory",
        "ours",
        "torch",
    ]
    assert ("decode 1x8K", "flashinfer") not in entries("cuda")
    assert ("decode 1x8K", "flashinfer") in entries("cuda", "--flashinfer")
    assert ("prefill 4096x128K", "ours") not in entries("cpu")
    assert ("prefill 4096x128K", "ours") in entries("cpu", "--set", "serving")
    for arguments in ("--set hard copy", "--case ties mla", "--contender ours torch"):
        flag, first, second = arguments.split()
        assert entries("cpu", flag, first, flag, second) == entries("cpu", flag, first, second)


@pytest.mark.parametrize(
    ("arguments", "idle"),
    [
        ("--set hard --case ties --contender ours --note x --baseline {run}", []),
        ("--case ties tise", ["--case 'tise'"]),
        ("--set hard rotary --case ties", ["--set rotary"]),
        ("--contender ours sglang --flashinfer", ["--contender sglang", "--flashinfer"]),
        ("--method layer", ["--method layer"]),
        ("--set rotary --baseline {run}", ["--baseline"]),
        ("--compile-only --json x --baseline {run} --note x", ["--json", "--baseline", "--note"]),
    ],
)
def test_options_without_effect_are_found(tmp_path, arguments, idle):
    Run({"method": "loop"}, [Result("hard", "ties 8x128K", "torch", "ok", 1.0)]).save(
        tmp_path / "run.json"
    )
    chosen = options.parse([word.format(run=tmp_path / "run.json") for word in arguments.split()])
    found = runner.idle_options(chosen, runner.select_entries(chosen, "cpu"), "cpu")
    assert [line.partition(":")[0] for line in found] == idle


def test_a_run_outlives_a_contender_that_kills_the_process(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if 'benchmarks.runner' in sys.orig_argv:\n"
        "    import torch\n"
        "    torch.Tensor.topk = lambda *arguments, **keywords: os._exit(9)\n"
    )
    search_path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    arguments = [
        "--device",
        "cpu",
        "--case",
        "decode 1x8K",
        "copy 1x8K",
        "typo",
        "--json",
        tmp_path / "run.json",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "No effect from --case 'typo'" in done.stderr
    assert "3/3 copy 1x8K x3" in done.stdout
    run = Run.load(tmp_path / "run.json")
    assert run.environment["torch"] == torch.__version__
    assert [(r.case, r.contender) for r in run.results if r.status != "ok"] == [
        ("decode 1x8K", "torch")
    ]
    assert run.row("decode 1x8K")["torch"].status == "crashed"
    assert run.speedup("copy 1x8K x3") > 0


def test_targets_count_the_fastest_right_peer_and_every_case():
    run = made_up_run()
    [standing] = targets.standings(run)
    assert standing.measured == "mean of 2 2.00x, worst 0.50x (behind)"
    assert standing.verdict == "MISSED"
    run.row("behind")["ours"].us = 2.0
    assert targets.standings(run)[0].verdict == "met"
    run.row("behind")["ours"].status = "wrong"
    assert targets.standings(run)[0].verdict == "MISSED"


def test_a_baseline_lends_its_peers_but_not_our_old_times():
    run = Run({}, [Result("serving", "won", "ours", "ok", 2.0)]).borrowing(made_up_run())
    assert (run.cases(), run.speedup("won")) == (["won"], 4.0)


@pytest.mark.parametrize(
    "content", ["# Benchmarks", "{}", "[]", '{"environment": {}, "results": []}']
)
def test_a_baseline_that_is_no_run_is_refused(tmp_path, capsys, content):
    (tmp_path / "other").write_text(content)
    with pytest.raises(SystemExit):
        options.parse(["--baseline", str(tmp_path / "other")])
    assert "not the JSON file of a run" in capsys.readouterr().err


def test_the_layer_method_is_the_default_unless_a_baseline_has_the_other(tmp_path):
    Run({"method": "loop"}).save(tmp_path / "loop.json")
    for arguments, device, method in [
        ([], "cuda", "layer"),
        ([], "cpu", "loop"),
        (["--method", "loop"], "cuda", "loop"),
        (["--baseline", str(tmp_path / "loop.json")], "cuda", "loop"),
    ]:
        assert runner.method_of(options.parse(arguments), device) == method


def test_recorded_peers_join_only_a_run_that_they_can_be_compared_with():
    h100 = {"hardware": recorded_peers.HARDWARE, "method": "layer"}
    for case in runner.CASES:
        assert len(recorded_peers.results(case.name, h100)) == (3 if case.set == "raw" else 0)
    assert not recorded_peers.results("raw 1x8K", h100 | {"method": "loop"})
    assert not recorded_peers.results("raw 1x8K", h100 | {"hardware": "NVIDIA H200"})


@pytest.mark.parametrize(("ours", "verdict"), [(2.25, "met"), (2.35, "MISSED")])
def test_rotary_may_trail_by_a_margin_in_a_layer(ours, verdict):
    times = {"ours": ours, "sglang": 2.0}
    results = [Result("rotary", "rotary gqa 1", name, "ok", us) for name, us in times.items()]
    [standing] = targets.standings(Run({"device": "cuda", "method": "layer"}, results))
    assert standing.verdict == verdict


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["raw 1x8K", "8x32K sorted", "rotary gqa 64", "copy 1x8K x1"])
def test_a_case_is_right_and_timed_in_a_layer(name):
    result = measure(BY_NAME[name], "ours", BY_NAME[name].workload("cuda"), "cuda", "layer")
    assert result.status == "ok" and result.us is not None
