"""What the self-check decides for a process's hooks, and how ranks agree on it."""

import re
from dataclasses import replace
from unittest import mock

import pytest
import torch

import dsa_kernels
from dsa_kernels import _families
from dsa_kernels.integrations import ranks
from dsa_kernels.integrations.function_hook import FunctionHook
from dsa_kernels.integrations.sglang.plugin import SERVER
from dsa_kernels.integrations.worker import WORKER
from helpers.planted import one_wrong_bit, plant
from helpers.workers import run_ranks

HOOKED = {"topk": ["upstream.select"], "rotary": ["upstream.rotate"]}
RANK = """
import datetime, torch, torch.distributed as dist
from dsa_kernels.integrations import ranks
from dsa_kernels.integrations.sglang.plugin import SERVER
from dsa_kernels.integrations.worker import WORKER
from helpers.planted import one_wrong_bit, plant

dist.init_process_group("gloo", ADDRESS, rank=RANK, world_size=RANKS)
hooked = {{"topk": ["select"], "rotary": ["rotate"]}}
WORKER.wait_for_check("a server", SERVER.routes, hooked, {{}}, list)
{start}
total = torch.ones(1)
dist.all_reduce(total)  # The server's next collective.
print("left", sorted(WORKER.left), "of", int(total))
"""


def select():
    def original(score, lengths, topk):
        return "original"

    hook = FunctionHook("upstream.select", "topk", dsa_kernels.fast_topk_v2, original)
    chosen = hook(original, torch.tensor([[3.0, 1.0, 2.0]]), torch.tensor([3]).int(), 2)
    return chosen if isinstance(chosen, str) else chosen.tolist()


@pytest.fixture
def waiting(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    WORKER.wait_for_check(
        "a server", SERVER.routes, HOOKED, {}, lambda: ["a setting passes over us"]
    )


def test_a_wrong_kernel_leaves_its_family_and_no_other(waiting, caplog):
    with plant("topk", one_wrong_bit):
        WORKER.check()
    assert select() == "original"
    (message,) = caplog.messages
    assert "replaced upstream.rotate\n  left topk: it failed the self-check on cpu" in message
    assert "upstream.select" not in message
    assert message.endswith("but a setting passes over us")
    assert dsa_kernels.call_counts() == {}


def test_the_switch_is_named_only_where_it_would_help(monkeypatch):
    lacks = {"attention": "this GPU has no such kernel"}
    monkeypatch.setattr(_families, "why_unsupported", lambda family, _: lacks.get(family))
    routes = {name: replace(SERVER.routes[name], tried_on=()) for name in ("attention", "stores")}
    WORKER.wait_for_check("a server", routes, {name: [] for name in routes}, {}, list)
    WORKER.check()
    assert WORKER.left["attention"] == lacks["attention"]
    assert WORKER.left["stores"].endswith("waits for DSA_KERNELS_UNTRIED=on")

    failure = RuntimeError("no mapped memory\nin this driver")
    monkeypatch.setattr(_families, "why_unsupported", mock.Mock(side_effect=failure))
    WORKER.check()
    assert WORKER.left == dict.fromkeys(routes, "no mapped memory")


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_lone_process_that_no_seam_has_checked_checks_at_its_first_call(
    waiting, is_wrong, caplog
):
    with plant("topk" if is_wrong else "rotary", one_wrong_bit):
        assert [select(), select()] == ["original" if is_wrong else [[0, 2]]] * 2
    assert caplog.text.count("after a self-check") == 1


@pytest.mark.parametrize("why", ["other ranks", "no device yet", "a capture"])
def test_an_unchecked_call_is_handed_back_where_no_check_can_be_made(waiting, why, monkeypatch):
    monkeypatch.setattr(ranks, "are_several", lambda: why == "other ranks")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(why != "other ranks"))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: why == "a capture")
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert select() == "original"
    assert dsa_kernels.call_counts()["upstream.select"]["handed_back"] == {
        "the self-check has not run in this process": 1
    }


def test_ranks_that_cannot_reach_each_other_keep_the_servers_kernels(waiting, monkeypatch, caplog):
    monkeypatch.setattr(ranks, "are_several", lambda: True)  # But there is no process group.
    WORKER.check()
    assert select() == "original"
    assert "left topk, rotary: the ranks could not agree" in caplog.text


def test_ranks_agree_and_go_on_when_one_has_no_plugin_or_comes_late(tmp_path):
    start = """
ranks.PATIENCE = datetime.timedelta(seconds=1)
if RANK == 0:
    WORKER.check()
dist.barrier()
if RANK == 1:
    WORKER.check()
"""
    for output in run_ranks(RANK.format(start=start), 2, tmp_path):
        assert "left ['rotary', 'topk'] of 2" in output
        assert re.search(
            "left topk, rotary: on rank 1, no self-check was reported within 1 s", output
        )
        assert "replaced" not in output


def test_a_rank_that_joins_later_does_not_use_what_fails_there(tmp_path):
    start = """
WORKER.check()
dist.barrier()
if RANK == 1:
    with plant("topk", one_wrong_bit):
        WORKER.check()
"""
    first, second = run_ranks(RANK.format(start=start), 2, tmp_path)
    assert "left [] of 2" in first
    assert "left ['topk'] of 2" in second
