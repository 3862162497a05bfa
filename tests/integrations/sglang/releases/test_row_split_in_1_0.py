"""The split of a prefill's rows, through SGLang's own process group in two processes."""

from dsa_kernels.integrations.sglang import row_split
from helpers import sglang_indexer  # noqa: F401
from helpers.workers import run_ranks

RANK = """
from unittest import mock
import torch
from dsa_kernels.integrations import ranks
from dsa_kernels.integrations.sglang import indexer, row_split
from dsa_kernels.integrations.worker import WORKER
from helpers.planted import one_wrong_bit, plant
from helpers.sglang_indexer import Mode, runtime, serve
from sglang.srt.distributed import parallel_state

row_split.FEWEST_KEYS_A_ROW, row_split.FEWEST_SCORES = 100, 1000
with runtime.get_context().override_server_args(device="cpu", tp_size=RANKS):
    parallel_state.init_distributed_environment(RANKS, RANK, ADDRESS, RANK, backend="gloo")
    parallel_state.initialize_model_parallel()
    group = runtime.get_parallel().attn_tp_group
group.pynccl_comm, parallel_state._is_cpu = None, True  # It then gathers over gloo.

def report(title, server, lengths, new_tokens):
    batch = server.eager(Mode.EXTEND, lengths, new_tokens, padding=2)
    with (
        mock.patch.object(indexer, "indexer_topk", wraps=indexer.indexer_topk) as ours,
        mock.patch.object(group, "all_gatherv", wraps=group.all_gatherv) as gather,
        server.with_indexed_q(),
    ):
        winners = server.forward(batch)
    with server.without_our_scoring():
        assert torch.equal(winners, server.forward(batch))
    rows = [len(call.args[0]) for call in ours.call_args_list]
    print(f"{title}: scored {rows}, gathered {gather.call_count}")

for method in ("flashmla_kv", "flashmla_sparse"):
    torch.manual_seed(0)
    with (
        serve(32, method, arguments={"tp_size": RANKS}) as server,
        runtime.get_parallel().override(attn_tp_group=group),
    ):
        report(method, server, [380, 129, 30], [10, 20, 2])
        if method == "flashmla_sparse":
            report("even", server, [380, 380], [4, 4])
            report("short", server, [70, 40], [70, 40])
            ranks._PREFIX, ranks._DECISION = "again", "again/decision"
            with plant("indexer" if RANK == 1 else None, one_wrong_bit):
                WORKER.check()
            report("failed", server, [380, 129, 30], [10, 20, 2])
torch.distributed.barrier()
"""


def test_two_ranks_share_the_rows_or_both_score_them_all(tmp_path):
    for output, rows in zip(run_ranks(RANK, 2, tmp_path), (8, 24), strict=True):
        for line in (
            f"flashmla_kv: scored [{rows}], gathered 1",
            f"flashmla_sparse: scored [{rows}], gathered 1",
            "even: scored [4], gathered 1",
            "short: scored [110], gathered 0",
            "failed: scored [], gathered 0",
        ):
            assert line in output


def test_only_long_rows_are_worth_gathering():
    assert row_split._cuts((8192,), (8192,), 8) is None
    assert row_split._cuts((131072,), (64,), 8) is None
    assert len(row_split._cuts((16384,), (8192,), 8)) == 9
