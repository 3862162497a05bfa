"""Which calls a hook takes and counts. Each server's releases/ runs its plugin in that server."""

import logging
import math
from unittest import mock

import pytest
import torch

import dsa_kernels
from dsa_kernels._runtime import switches
from dsa_kernels.integrations import counts
from dsa_kernels.integrations.hook import FunctionHook

SCORES = torch.tensor([[3.0, 1.0, 2.0]])
LENGTHS = torch.tensor([3], dtype=torch.int32)


@pytest.fixture(autouse=True)
def no_counts(monkeypatch):
    monkeypatch.setattr(counts, "_counts", {})
    monkeypatch.setattr(counts, "_log_due", math.inf)


def later_release(score, lengths, topk, row_starts=None, descending=True):
    return "original"


def reordered(lengths, score, topk):
    return "original"


def hooked(original, ours=dsa_kernels.fast_topk_v2):
    hook = FunctionHook("upstream.fast_topk_v2", ours, original)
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


def test_a_wrong_value_is_not_handed_back():
    def wrong(score, lengths, topk):
        raise dsa_kernels.BadValueError("row 0")

    with pytest.raises(ValueError, match="row 0"):
        hooked(later_release, wrong)(SCORES, LENGTHS, 2)


def test_a_hooked_function_compiles_whole_and_once():
    compiled = torch.compile(hooked(later_release), fullgraph=True, backend="aot_eager")
    assert compiled(SCORES, LENGTHS, topk=2).tolist() == [[0, 2]]
    hooked(later_release)(SCORES, LENGTHS, 2)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compiled(SCORES, LENGTHS, topk=2).tolist() == [[0, 2]]


def test_calls_are_counted_by_reason():
    function = hooked(later_release)
    for k in (2, 4096, 1, 4096, 3):
        function(SCORES, LENGTHS, k)
    function(SCORES, LENGTHS, 2, descending=False)
    before = dsa_kernels.call_counts()
    function(SCORES, LENGTHS, 2)
    assert before == {
        "upstream.fast_topk_v2": {
            "taken": 3,
            "handed_back": {
                "topk must be from 1 to 2048, but is 4096": 2,
                "unfamiliar arguments (3 by position, ['descending'] by name)": 1,
            },
        }
    }


def test_reasons_take_bounded_room():
    for k in range(3000, 3100):
        hooked(later_release)(SCORES, LENGTHS, k)
    reasons = dsa_kernels.call_counts()["upstream.fast_topk_v2"]["handed_back"]
    assert (len(reasons), reasons["other reasons"]) == (9, 92)


@pytest.mark.parametrize("seconds", [300, 0])
def test_a_burst_of_calls_is_logged_once_after_a_wait(seconds, caplog):
    counts.log_changes(seconds)
    with mock.patch("threading.Timer") as timer:
        for k in (2, 2, 4096):
            hooked(later_release)(SCORES, LENGTHS, k)
    assert [call.args[0] for call in timer.call_args_list] == ([seconds] if seconds else [])
    if seconds:
        with caplog.at_level(logging.INFO, "dsa_kernels"):
            timer.call_args.args[1]()
        assert caplog.messages[-1].splitlines()[1:] == [
            "  upstream.fast_topk_v2: 2 taken, 1 handed back",
            "    1: topk must be from 1 to 2048, but is 4096",
        ]


@pytest.mark.parametrize("value", ["-1", "soon", "1e9", "9" * 20])
def test_a_wrong_wait_is_refused(value, monkeypatch):
    monkeypatch.setenv("DSA_KERNELS_LOG_SECONDS", value)
    with pytest.raises(ValueError, match="DSA_KERNELS_LOG_SECONDS must be from 0"):
        switches.log_seconds()
