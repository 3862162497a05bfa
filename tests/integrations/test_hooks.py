"""Which calls a hook takes and counts. Each server's releases/ runs its plugin in that server."""

import logging
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import dsa_kernels
from dsa_kernels._runtime import faults, switches
from dsa_kernels.integrations import counts
from dsa_kernels.integrations.function_hook import FunctionHook

SCORES = torch.tensor([[3.0, 1.0, 2.0]])
LENGTHS = torch.tensor([3], dtype=torch.int32)


def later_release(score, lengths, topk, row_starts=None, descending=True):
    return "original"


def reordered(lengths, score, topk):
    return "original"


def hooked(original, ours=dsa_kernels.fast_topk_v2):
    hook = FunctionHook("upstream.fast_topk_v2", "topk", ours, original)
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


def test_the_originals_default_holds_where_ours_differs():
    def original(score, lengths, topk=1):
        return "original"

    def ours(score, lengths, topk=2):
        return topk

    function = hooked(original, ours)
    assert [function(0, 0), function(0, 0, 3), function(0, 0, topk=4)] == [1, 3, 4]


def test_no_count_is_lost_among_threads(caplog):
    def count(thread):
        for call in range(20_000):
            counts.count("upstream.function", [None, "a reason", f"thread {thread}"][call % 3])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(count, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert dsa_kernels.call_counts()["upstream.function"] == {
        "taken": 4 * 6667,
        "handed_back": {"a reason": 4 * 6667, **{f"thread {each}": 6666 for each in range(4)}},
    }
    assert len(caplog.messages) == 1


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


def test_the_counts_are_logged_whenever_they_have_changed(wild_values, caplog, monkeypatch):
    monkeypatch.setattr(faults, "_counts", Counter())  # They are the whole process's.
    positions, query = torch.tensor([9]), torch.ones(1, 2)
    steps = [
        lambda: None,
        lambda: [hooked(later_release)(SCORES, LENGTHS, k) for k in (2, 2, 4096)],
        lambda: None,
        lambda: dsa_kernels.rotary_embedding(positions, query, None, 2, query.clone()),
    ]

    def wait(seconds):
        if not steps:
            return True
        steps.pop(0)()
        return False

    with caplog.at_level(logging.INFO, "dsa_kernels"):
        counts.log_changes(300, ["upstream.fast_topk_v2"], mock.Mock(wait=wait))
    idle, busy, wrong = (m.splitlines()[1:] for m in caplog.messages if "calls in process" in m)
    assert idle == ["  upstream.fast_topk_v2: never called"]
    assert busy == [
        "  upstream.fast_topk_v2: 2 taken, 1 handed back",
        "    1: topk must be from 1 to 2048, but is 4096",
    ]
    assert wrong == [*busy, "  wrong values in rotary_embedding: positions: 1"]


@pytest.mark.parametrize("value", ["-1", "soon", "1e9", "9" * 20])
def test_a_wrong_wait_is_refused(value, monkeypatch):
    monkeypatch.setenv("DSA_KERNELS_LOG_SECONDS", value)
    with pytest.raises(ValueError, match="DSA_KERNELS_LOG_SECONDS must be from 0"):
        switches.log_seconds()
