"""What vLLM's loader makes of the plugin, each time in a new process."""

import re

import pytest

from helpers import ROOT
from helpers.processes import run_python
from helpers.workers import run_ranks

OPS = {"top_k_per_row_prefill", "top_k_per_row_decode", "persistent_topk", "cooperative_topk"}
PROGRAM = """
import torch
from helpers.real_vllm import *
{load}
from dsa_kernels._cli import info
print(info.report())
if hasattr(torch.ops._C, "persistent_topk"):
    out = torch.zeros(1, 2, dtype=torch.int32)
    scores, lengths = torch.tensor([[3.0, 1.0, 2.0]]), torch.tensor([3], dtype=torch.int32)
    torch.ops._C.persistent_topk(scores, lengths, out, scores, 2, 3)
    print("selected", out.tolist())
{then}
"""
OURS, THEIRS = "selected [[0, 2]]", "selected [[-7, -7]]"


def run(load="load()", then="", **variables):
    """All that the process printed and logged."""
    program = PROGRAM.format(load=load, then=then)
    process = run_python("-c", program, path=[ROOT / "tests"], **variables)
    return process.stdout + process.stderr


def test_replaces_the_four_ops_without_starting_cuda_and_logs_its_counts():
    output = run(
        "from unittest import mock\n"
        "with mock.patch.object(torch.cuda, '_lazy_init') as start: load()\n"
        "start.assert_not_called()\n"
        "import vllm.config, vllm.logger\n"
        "vllm.logger.configure_logging(vllm.config.LoggingConfig())",
        "import time; time.sleep(2)",
        DSA_KERNELS_LOG_SECONDS="1",
    )
    assert sorted(re.findall(r"replaced _C::(\w+)", output)) == sorted(OPS)
    assert OURS in output
    assert "will use dsa-kernels" in output
    assert "_C::persistent_topk: 1 taken, 0 handed back" in output
    assert "_C::cooperative_topk: never called" in output
    assert "\n  but " not in output
    waiting = "shardq: it has not been timed in a real engine"
    assert f"left {waiting}" in output
    assert f"but not {waiting}" in output


def test_top_k_can_stay_vllms_alone():
    output = run(DSA_KERNELS_TOPK="off")
    assert THEIRS in output
    assert "left topk: DSA_KERNELS_TOPK=off" in output
    assert "will check and then use indexer, v4_indexer, attention, deterministic_mode" in output


@pytest.mark.parametrize(
    ("variable", "value", "is_logged"), [("DSA_KERNELS", "of", True), ("VLLM_PLUGINS", "", False)]
)
def test_a_setting_can_turn_it_off_but_not_stop_the_server(variable, value, is_logged):
    output = run(**{variable: value})
    assert THEIRS in output
    assert f"will not use dsa-kernels: {variable}" in output
    assert ("vLLM keeps its own kernels" in output) == is_logged


def test_a_library_that_lacks_an_op_or_a_kernel_or_has_changed_one():
    output = run(
        "few = [s.replace('rowEnds', 'rowLengths') for s in SCHEMAS if 'cooperative' not in s]\n"
        "load(few, has_kernels=False)",
        "assert not hasattr(torch.ops._C, 'cooperative_topk')\n"
        "scores, out = torch.arange(5000.0)[None], torch.zeros(1, 4096, dtype=torch.int32)\n"
        "for _ in range(2):\n"
        "    torch.ops._C.top_k_per_row_decode(scores, 1, lengths + 4997, out, 1, 5000, 1, 4096)\n"
        "assert out[0].tolist() == list(range(904, 5000))",
    )
    assert "left _C::cooperative_topk: not found" in output
    assert "left _C::top_k_per_row_prefill: its arguments differ" in output
    assert OURS in output
    assert output.count("gets calls like this: k must be from 1 to 2048") == 1


def test_does_nothing_without_vllms_library_and_survives_a_failure():
    output = run(
        "plugins.load_general_plugins()",
        "from dsa_kernels.integrations.vllm.plugin import register\n"
        "current_platform.import_kernels = lambda: 1 / 0\n"
        "register.__wrapped__()",
    )
    assert set(re.findall(r"left _C::(\w+): not found", output)) == OPS
    assert "selected" not in output
    assert "the plugin failed" in output
    assert "ZeroDivisionError" in output


def test_says_when_aiter_takes_the_calls():
    output = run(
        "load()\n"
        "import sys, unittest.mock as mock\n"
        "sys.modules['vllm.v1.attention.ops.rocm_aiter_mla_sparse'] = mock.Mock()\n"
        "from vllm._aiter_ops import rocm_aiter_ops as aiter\n"
        "tests = [n for n in vars(aiter) if n.startswith('is_') and n.endswith('top_k_enabled')]\n"
        "for name in tests: setattr(aiter, name, lambda: True)\n"
        "torch.version.hip = '7.2'\n"
        "print('cases', len(tests))",
        DSA_KERNELS_INDEXER="off",  # As it is by default on AMD's GPUs.
    )
    assert f"cases {output.count('but AITER selects in')}\n" in output
    assert "cases 0" not in output


WORKER = """
from unittest import mock
import torch
from helpers import real_vllm
from helpers.planted import one_wrong_bit, plant

real_vllm.load()
from vllm import config, distributed

def call():
    scores, out = torch.ones(1, 2), torch.zeros(1, 1).int()
    torch.ops._C.persistent_topk(scores, torch.tensor([2]).int(), out, scores, 1, 2)
    return out.item()

# A real configuration imports most of the engine.
settings = mock.Mock(model_config=None, engram_config=None)
settings.kernel_config.sparse_indexer_topk_backend = "torch"
settings.parallel_config.configure_mock(
    **dict.fromkeys(["data_parallel_size", "nnodes", "nnodes_within_dp"], 1),
    **dict.fromkeys(["enable_elastic_ep", "enable_eplb", "use_all2all"], False),
    **dict.fromkeys(["distributed_timeout_seconds", "effective_cpu_distributed_timeout"]),
)
with mock.patch.object(config.vllm, "_current_vllm_config", settings):
    distributed.init_distributed_environment(RANKS, RANK, ADDRESS, RANK, backend="gloo")
    with plant("topk" if RANK == 1 else None, one_wrong_bit):
        distributed.ensure_model_parallel_initialized(1, RANKS)
print("selected", call())
torch.distributed.barrier()
"""


def test_a_worker_checks_itself_and_says_what_passes_over_the_ops(tmp_path):
    (output,) = run_ranks(WORKER, 1, tmp_path)
    assert "selected 0" in output
    assert "but decode selects with sparse_indexer_topk_backend=torch" in output


def test_a_kernel_that_is_wrong_on_one_rank_stays_vllms_on_both(tmp_path):
    for output in run_ranks(WORKER, 2, tmp_path):
        assert "selected -7" in output
        assert "left topk: on rank 1, it failed the self-check on cpu" in output
        assert "replaced _C::" not in output
