"""Which calls a hook takes. releases/ runs the plugin inside real SGLang releases."""

import pytest
import torch

import dsa_kernels
from dsa_kernels import _check, _loader
from dsa_kernels.integrations.sglang.plugin import _FunctionHook, _plan_without_clusters

SCORES = torch.tensor([[3.0, 1.0, 2.0]])
LENGTHS = torch.tensor([3], dtype=torch.int32)


def later_release(score, lengths, topk, row_starts=None, descending=True):
    return "original"


def reordered(lengths, score, topk):
    return "original"


def hooked(original, ours=dsa_kernels.fast_topk_v2):
    hook = _FunctionHook("upstream.fast_topk_v2", ours, original)
    return lambda *args, **kwargs: hook(original, *args, **kwargs)


def test_familiar_calls_are_ours(caplog):
    assert hooked(later_release)(SCORES, LENGTHS, topk=2, row_starts=None).tolist() == [[0, 2]]
    assert hooked(reordered)(lengths=LENGTHS, score=SCORES, topk=2).tolist() == [[0, 2]]
    assert not caplog.records


@pytest.mark.parametrize(
    ("original", "args", "kwargs", "reason"),
    [
        (later_release, (SCORES, LENGTHS, 2), {"descending": False}, "['descending'] by name"),
        (later_release, (SCORES, LENGTHS, 2, None, False), {}, "5 by position"),
        (reordered, (LENGTHS, SCORES, 2), {}, "3 by position"),
        (lambda score, lengths: "original", (SCORES, LENGTHS), {}, "2 by position"),
        (later_release, (SCORES, LENGTHS, 4096), {}, "topk must be from 1 to 2048"),
        (later_release, (SCORES.double(), LENGTHS, 2), {}, "score must have dtype"),
        (later_release, (SCORES, [3], 2), {}, "for argument 'lengths'"),
    ],
)
def test_other_calls_go_to_the_original_and_are_logged_once(original, args, kwargs, reason, caplog):
    function = hooked(original)
    assert [function(*args, **kwargs) for _ in range(3)] == ["original"] * 3
    (message,) = caplog.messages
    assert "upstream.fast_topk_v2" in message
    assert reason in message
    assert function(score=SCORES, lengths=LENGTHS, topk=2).tolist() == [[0, 2]]


@pytest.mark.parametrize(
    "message",
    [
        "dsa_kernels: launching a kernel failed: an illegal access",
        "dsa_kernels: torch has not loaded libtorch_cuda.so",
        "dsa_kernels: score must be 2-D",
        "CUDA out of memory",
    ],
)
def test_a_failure_is_not_taken_for_a_refusal(message):
    def failing(score, lengths, topk):
        raise RuntimeError(message)

    with pytest.raises(RuntimeError, match=message):
        hooked(later_release, failing)(SCORES, LENGTHS, 2)


def test_a_refusal_is_known_whatever_its_words():
    def refusing(score, lengths, topk):
        raise dsa_kernels.UnsupportedError("launching a kernel failed: ")

    assert hooked(later_release, refusing)(SCORES, LENGTHS, 2) == "original"


@pytest.mark.gpu
def test_sglang_plans_for_itself_on_a_gpu_that_we_refuse(monkeypatch):
    def plan_topk_v2(seq_lens):
        return "original"

    def refuse(index):
        raise dsa_kernels.UnsupportedError("no code")

    plan = hooked(plan_topk_v2, _plan_without_clusters)
    assert plan(LENGTHS.cuda()).shape == (2, 2)
    monkeypatch.setattr(_loader.library, "device_shared_bytes", refuse)
    assert plan(LENGTHS.cuda()) == "original"


def test_a_failed_value_check_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(_check, "ENABLED", True)
    with pytest.raises(ValueError, match="row 0"):
        hooked(later_release)(SCORES, LENGTHS + 1, 2)


def test_a_hooked_function_compiles_whole():
    compiled = torch.compile(hooked(later_release), fullgraph=True, backend="aot_eager")
    assert compiled(SCORES, LENGTHS, topk=2).tolist() == [[0, 2]]
