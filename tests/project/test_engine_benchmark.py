"""The benchmark of a whole engine, against a fake SGLang and a fake vLLM whose times are known."""

import json
import os
from pathlib import Path

import pytest
import torch

from benchmarks.engine import __main__ as command
from benchmarks.engine import audit, cases, probe, rounds
from benchmarks.engine.results import SAME_LOGPROBS, TARGETS, EngineRun, Figure, as_table
from benchmarks.engine.setups import SERVERS, SETUPS, VARIANTS, Setup

CONTEXT = 2**17
FAKE_ENGINE = """
import json, os, pathlib, random
from types import SimpleNamespace

class Engine:
    def __init__(self, fails=False, ignores_plugin=False, most=16, error=0.0, **arguments):
        assert not fails, "no such model"
        self.is_on = os.environ["DSA_KERNELS"] == "on" and not ignores_plugin
        self.most, self.error = most, error
        self.chunk = arguments.get("chunked_prefill_size") or arguments["max_num_batched_tokens"]
        self.unit, self.steps = 1000 if self.is_on else 2000, []

    def run(self, prompts, tokens):
        size = min(len(prompts), self.most)
        self.steps.append({"is_decode": False, "requests": size, "indexer_us": self.unit**2 / 1000})
        for step in range(tokens):
            times = {"start_us": step * size * self.unit, "graphs_us": self.unit / 2}
            self.steps.append({"is_decode": True, "requests": size, **times})
        return [-1 - self.error * self.chunk if self.is_on else -random.random()] * tokens

    def generate(self, input_ids, sampling_params, return_logprob):
        logprobs = [[each] for each in self.run(input_ids, sampling_params["max_new_tokens"])]
        return [{"meta_info": {"output_token_logprobs": logprobs}}]

    def get_server_info(self, *_):
        calls = {"topk": {"taken": 1, "handed_back": {}}} if self.is_on else {}
        if self.is_on:
            refused = {"a small batch": 1} if self.most < 16 else {}
            calls["indexer"] = {"taken": int(not refused), "handed_back": refused}
        report = {"steps": self.steps, "calls": calls, "audit": {"attention": [9, self.error]}}
        pathlib.Path(os.environ["DSA_BENCHMARK_ARM"], "report.json").write_text(json.dumps(report))
        self.steps = []

    def flush_cache(self):
        return SimpleNamespace(success=True)

class LLM(Engine):
    collective_rpc, reset_prefix_cache = Engine.get_server_info, Engine.flush_cache

    def generate(self, requests, sampling, use_tqdm):
        values = self.run(requests, sampling.max_tokens)
        logprobs = [{7: SimpleNamespace(logprob=each)} for each in values]
        answer = SimpleNamespace(token_ids=[7] * len(logprobs), logprobs=logprobs)
        return [SimpleNamespace(outputs=[answer])]

SamplingParams = SimpleNamespace
"""


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """Installs the fakes."""
    entrypoints = tmp_path / "site/sglang/srt/entrypoints"
    entrypoints.mkdir(parents=True)
    (entrypoints / "engine.py").write_text(FAKE_ENGINE)
    (tmp_path / "site/sglang/__init__.py").touch()
    (tmp_path / "site/vllm.py").write_text(FAKE_ENGINE)
    monkeypatch.syspath_prepend(tmp_path / "site")

    def measure(server, *setups):
        run = EngineRun({server: "1.0"})
        rounds.measure(server, setups, CONTEXT, 3, tmp_path / "run.json", run)
        assert EngineRun.load(tmp_path / "run.json") == run
        return run

    return measure


def fake(cases, config=SETUPS["v32"].config, **arguments):
    return Setup("fake", "a | model", cases, config, engine_arguments=arguments)


def test_every_timed_case_gives_each_arm_its_own_figures(measure):
    run = measure("sglang", fake(tuple(cases.TURNS)))
    assert run.remarks == run.failures == []
    assert {name for _, name in TARGETS} <= {figure.name for figure in run.figures}
    assert {name for name, _ in TARGETS} <= {f"{x}-{y}" for x in SERVERS for y in SETUPS}

    values = {figure.name: (figure.with_plugin, figure.without) for figure in run.figures}
    assert values[SAME_LOGPROBS] == ([1], [4])
    assert values["Decode step of 16x128K, ms"] == ([16] * 5, [32] * 5)
    assert values["Decode step of 1x128K: its graphs on the GPU, ms"] == ([0.5] * 5, [1] * 5)
    assert values["Extend of 64 on 128K: scoring and selection, ms"] == ([1] * 5, [4] * 5)
    assert run.figures[0].cells()[0] == r"SGLang 1.0, a \| model"


def test_a_wrong_attention_and_logprobs_that_follow_the_chunks_are_failures(measure):
    run = measure("vllm", fake(("audit", "invariance"), error=0.5))
    assert run.remarks == ["vllm-fake: the audit met no call of ours for the winners"]
    assert "in 9 calls, the server's attention differed by at most 5.0e-01" in run.failures[0]
    assert "a request had 2 sets of logprobs" in run.failures[1]


def test_small_models_share_the_gpu_and_a_real_one_does_not(tmp_path):
    def engines(*arguments):
        setups = command.setups_of(command.parse(arguments))
        groups = [group for each in setups for group in rounds._groups("vllm", each, 0, tmp_path)]
        return [sum(len(group.starts) for group in each) for each in rounds._rounds(groups, 4)]

    (tmp_path / "config.json").touch()
    assert engines("--case", *VARIANTS, "--setup", "rank", "glm") == [3, 4, 3]
    assert engines("--case", "prefill", "--model", str(tmp_path)) == [1, 1]


@pytest.mark.parametrize(
    ("fault", "message"), [("fails", "no such model"), ("ignores_plugin", "calls of []")]
)
def test_an_arm_that_is_not_what_it_should_be_is_not_timed(measure, fault, message):
    run = measure("sglang", fake(("audit",), Path(), **{fault: True}))
    assert message in run.failures[0] and run.failures[0].endswith("log")
    assert run.remarks == []


def test_a_failed_case_and_calls_left_to_the_server_are_reported_beside_the_rest(measure):
    run = measure("vllm", fake(("decode", "prefill"), most=8))
    (failure,) = run.failures
    assert "did not decode 16 requests at once" in failure
    assert run.remarks == [
        "vllm-fake: calls were handed back: a small batch",
        "vllm-fake: the server kept its own scoring",
    ]
    assert "Prefill of 128K" in as_table(run.figures)


def test_the_audit_counts_winners_in_any_order():
    ours = torch.tensor([[1, 2, 3, -1], [4, 5, 6, 7]])
    assert audit.other_winners(ours, ours.flip(1)) == 0
    assert audit.other_winners(ours, torch.tensor([[3, 2, 1, 0], [7, 6, 5, 4]])) == 0.25
    assert audit.other_winners(ours, torch.tensor([[3, 2, 1, -1], [7, 6, -1, -1]])) == 0.5


def test_a_figure_that_an_arm_lacks_is_left_out():
    figures = [Figure("", "", "lacking", *values) for values in (([0], [0]), ([1], []))]
    assert as_table(figures) == as_table([])


@pytest.mark.parametrize(
    "arguments",
    [
        ["--model", os.devnull],
        ["--context", "5000"],
        ["--json", os.curdir],
        ["--engine-arguments", json.dumps([1])],
    ],
)
def test_a_bad_option_is_named(arguments, capsys):
    with pytest.raises(SystemExit):
        command.parse(arguments)
    assert arguments[0] in capsys.readouterr().err.splitlines()[-1]


def test_a_missed_target_is_marked_before_rounding():
    def target(name, with_plugin, without):
        return Figure("sglang-deep", "", name, with_plugin, without).cells()[-1]

    assert target("Decode step of 1x128K, ms", [8.701], [8.7]) == "1.00x: **missed**"
    assert target("Decode step of 1x128K, ms", [8.7], [8.7]) == "1.00x"
    assert target("Prefill of 128K, ms", [10], [9]) == "1.00x: **missed**"
    assert target(SAME_LOGPROBS, [2], [4]) == "1 set: **missed**"


def test_a_kernel_that_starts_early_is_not_charged_for_its_wait():
    kernels = [
        (0, 5000, "gemm"),
        (1000, 9000, "dsa::indexer::indexer_score<>"),
        (2000, 12000, "dsa::topk::topk_grouped<>"),
        (20000, 21000, "sm90_fp8_mqa_logits"),
        (30000, 31000, "topk_softmax_of_the_experts"),
    ]
    assert probe.indexer_microseconds(kernels) == 4 + 3 + 1


def test_random_weights_keep_the_scale_of_activations_and_are_the_same_in_both_arms():
    models = [torch.nn.Sequential(torch.nn.LayerNorm(256), torch.nn.Linear(256, 256)) for _ in "ab"]
    for model in models:
        probe.randomise(model)
    x = torch.randn(64, 256)
    assert torch.equal(models[0](x), models[1](x))
    assert 0.9 < models[0](x).std() < 1.1
