"""SGLang's own DSA top-k dispatcher, on CPU tensors."""

import importlib
from types import SimpleNamespace
from unittest import mock

import pytest
import sgl_kernel
import torch
from sglang.srt.environ import envs
from sglang.srt.layers.attention.dsa.dsa_topk_backend import DSATopKBackend, TopkTransformMethod
from sglang.srt.model_executor.forward_context import ForwardContext, forward_context

from dsa_kernels import reference
from helpers.ops_run import OpsRun
from helpers.real_sglang import IS_OLD, JIT, TOPK

K, PAGE = 2048, 64
KEYS = [5000, 2049, 300]  # Of each request.
jit = importlib.import_module(TOPK)
newer_models = pytest.mark.skipif(IS_OLD, reason="the release lacks these models")
both_paths = pytest.mark.parametrize("use_v2", [True, False], ids=["v2", "legacy"])


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def metadata_for(lengths):
    pages = torch.randperm(3 * 80, dtype=torch.int32).view(3, 80)
    slots = pages[:, :, None] * PAGE + torch.arange(PAGE, dtype=torch.int32)
    return SimpleNamespace(
        real_page_table=pages,
        page_table_1=slots.flatten(1),
        page_size=PAGE,
        topk_v2_plan=jit.plan_topk_v2(lengths),
        token_to_batch_idx=None,
        prefill_cp_sharded=False,
    )


def dispatch(use_v2, scores, lengths, method, metadata, **arguments):
    backend = SimpleNamespace(token_to_kv_pool=SimpleNamespace(page_size=PAGE))
    with (
        envs.SGLANG_OPT_USE_TOPK_V2.override(use_v2),
        forward_context(ForwardContext(attn_backend=backend)),
        OpsRun() as ops,
    ):
        out = DSATopKBackend.SGL_KERNEL.topk_transform(
            scores, lengths, K, method, metadata, **arguments
        )
    return out, ops.names


def prefill():
    """The last two tokens of each request, scored against the keys of the whole batch."""
    requests = ints([0, 0, 1, 1, 2, 2])
    lengths = ints([keys - back for keys in KEYS for back in (1, 0)])
    starts = ints([0, KEYS[0], KEYS[0] + KEYS[1]])[requests]
    return torch.randn(6, 7424)[:, : sum(KEYS)], lengths, starts, requests


@both_paths
def test_decode(use_v2):
    scores, lengths = torch.randn(3, 5376)[:, :5120], ints(KEYS)
    metadata = metadata_for(lengths)
    out, ops = dispatch(
        use_v2,
        scores,
        lengths,
        TopkTransformMethod.PAGED,
        metadata,
        cu_seqlens_q_topk=ints([0, 1, 2, 3]),
    )
    assert ops == ["topk" if use_v2 else "fast_topk_transform_fused"]
    assert torch.equal(out, reference.paged_topk(scores, K, lengths, metadata.page_table_1)[0])


@both_paths
def test_paged_prefill(use_v2):
    scores, lengths, starts, requests = prefill()
    metadata = metadata_for(lengths)
    metadata.token_to_batch_idx = requests
    out, ops = dispatch(
        use_v2,
        scores,
        lengths,
        TopkTransformMethod.PAGED,
        metadata,
        cu_seqlens_q_topk=ints([0, 2, 4, 6]),
        row_starts=starts,
    )
    assert ops == ["topk" if use_v2 and not IS_OLD else "fast_topk_transform_fused"]
    expected, _ = reference.paged_topk(
        scores, K, lengths, metadata.page_table_1, starts=starts, row_to_batch=requests
    )
    assert torch.equal(out, expected)


@both_paths
def test_ragged_prefill(use_v2):
    scores, lengths, starts, _ = prefill()
    out, ops = dispatch(
        use_v2,
        scores,
        lengths,
        TopkTransformMethod.RAGGED,
        metadata_for(lengths),
        topk_indices_offset=starts,
        row_starts=starts,
    )
    assert ops == ["topk" if use_v2 and not IS_OLD else "fast_topk_transform_ragged_fused"]
    assert torch.equal(out, reference.ragged_topk(scores, K, lengths, starts, starts=starts))


def test_unfused_agrees_with_sglangs_torch_backend():
    scores, lengths, starts, _ = prefill()
    with OpsRun() as ops:
        ours = DSATopKBackend.SGL_KERNEL.topk_func(scores, lengths, K, row_starts=starts)
    theirs = DSATopKBackend.TORCH.topk_func(scores, lengths, K, row_starts=starts)
    assert ops.names == ["fast_topk"]
    assert torch.equal(ours.sort().values, theirs.sort().values)


@pytest.mark.parametrize("suffix", ["", "_v2"])
def test_deepseek_v4_through_the_package_that_its_indexer_imports(suffix):
    package = importlib.import_module(TOPK.removesuffix(".topk"))
    function = getattr(package, f"topk_transform_{'512' if IS_OLD else 'paged'}{suffix}")
    scores, lengths = torch.randn(3, 5120), ints(KEYS)
    table = metadata_for(lengths).real_page_table
    out, raw = torch.zeros(2, 3, 512, dtype=torch.int32)
    plan = [package.plan_topk_v2(lengths)] if suffix else []
    with OpsRun() as ops:
        function(scores, lengths, table, out, PAGE, *plan, raw)
    assert ops.names == ["topk"]
    expected_out, expected_raw = reference.paged_topk(scores, 512, lengths, table, PAGE)
    assert torch.equal(out, expected_out)
    assert torch.equal(raw, expected_raw)


@newer_models
def test_deepseek_v41s_sparse_rows_into_a_strided_output():
    scores, lengths = torch.randn(3, 5120).bfloat16(), ints(KEYS)
    blocks = torch.randperm(3 * 640, dtype=torch.int32).view(3, 640)
    buffer = torch.zeros(3, 640, dtype=torch.int32)
    jit.topk_transform_sparse(scores, lengths, blocks, buffer[:, :512])
    assert torch.equal(buffer[:, :512], reference.paged_topk(scores, 512, lengths, blocks, 8)[0])
    assert not buffer[:, 512:].any()


@newer_models
def test_qwens_topk():
    scores, lengths, starts, _ = prefill()
    out = importlib.import_module(f"{JIT}.fast_topk").fast_topk(scores, lengths, 512, starts)
    assert torch.equal(out, reference.topk(scores, 512, lengths=lengths, starts=starts))


@newer_models
def test_deepselect_through_deepseek_v41s_selector():
    from sglang.srt.layers.attention.dsv4.v41_indexer.selector import _sgl_kernel_ragged

    scores, lengths, offsets = torch.randn(3, 5120).bfloat16(), ints(KEYS), ints([0, 5000, 7049])
    out = torch.zeros(3, 512, dtype=torch.int32)
    _sgl_kernel_ragged(scores, lengths, out=out, offsets=offsets)
    assert torch.equal(out, reference.ragged_topk(scores, 512, lengths, offsets))


@newer_models
def test_deepselect_through_a_page_table():
    scores, lengths = torch.randn(3, 5120).bfloat16(), ints(KEYS)
    table, out = metadata_for(lengths).real_page_table, torch.zeros(3, 512, dtype=torch.int32)
    returned = importlib.import_module(f"{JIT}.deep_select").topk_page_transform(
        scores, 512, page_table=table, page_size=PAGE, end=lengths, output_idx=out
    )
    assert returned is out
    assert torch.equal(out, reference.paged_topk(scores, 512, lengths, table, PAGE)[0])


def test_an_unsupported_call_goes_to_the_original_and_is_logged_once(caplog):
    for _ in range(2):
        out = DSATopKBackend.SGL_KERNEL.topk_func(torch.randn(3, 5000), ints(KEYS), 4096)
        assert (out == sgl_kernel.MARK).all()
    (message,) = caplog.messages
    assert "sgl_kernel.fast_topk_v2" in message


def test_the_plan_has_sglangs_shape_and_sends_no_row_to_clusters():
    with mock.patch.object(jit, "_jit_topk_v2_module") as compile_module:
        ours = jit.plan_topk_v2(ints(KEYS))
        compile_module.assert_not_called()
        theirs = jit.plan_topk_v2.__wrapped__(ints(KEYS))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert ours[0].tolist() == [2**31 - 1, 0]


@pytest.mark.skipif(IS_OLD, reason="the release has no k-pool kernel")
def test_the_kpool_kernel_keeps_sglangs_plan(caplog):
    from sglang.srt.layers.attention.dsa.kpool_fp8_index import refresh_kpool_topk_v2_plan

    plan = torch.zeros(4, 2, dtype=torch.int32)
    with mock.patch.object(jit, "_jit_topk_v2_module") as compile_module:
        refresh_kpool_topk_v2_plan(plan=plan, pool_lens=ints(KEYS))
    assert compile_module().topk_plan.call_args.args[1] is plan
    assert not caplog.messages
