"""Compiled code writes a view where eager code does, and copies only where it must."""

import copy

import pytest
import torch
from torch._inductor.utils import run_and_get_code
from torch.testing import assert_close

import dsa_kernels
from helpers.op_samples import HEAD_SIZE, PAGE_SIZE, K, integers, poisoned

EXACTLY = {"rtol": 0, "atol": 0}
SIZES = [(5, 3), (9, 5)]  # Rows of a buffer, and rows that are written.
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


@pytest.fixture(autouse=True)
def fresh_compiler():
    """Inductor's cache does not tell apart inputs that differ only in their storage offset."""
    torch.compiler.reset()
    with (
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield


def require_like_eager(function, make_arguments, device="cpu", **options):
    compiled = torch.compile(function, fullgraph=True, **options)
    for size in SIZES:
        with torch.device(device):
            arguments = make_arguments(*size)
        eager_arguments = copy.deepcopy(arguments)
        assert_close(compiled(*arguments), function(*eager_arguments), **EXACTLY)
        assert_close(arguments, eager_arguments, **EXACTLY)


# Each takes `[n, K]` of a buffer of `[2, rows, 2 * K]`.
VIEWS = {
    "front": lambda b, n: b[0, :n, :K],
    "columns": lambda b, n: b[0, :n, K:],
    "second_plane": lambda b, n: b[1, :n, :K],
    "last_rows": lambda b, n: b[0, -n:, :K],
    "flat_rows": lambda b, n: b.view(-1, K)[n : 2 * n],
    "first_flat_rows": lambda b, n: b.view(-1, K)[1 : n + 1],
    "every_other": lambda b, n: b.view(-1, K)[1 : 2 * n + 1 : 2],
    "chunk": lambda b, n: b.chunk(2, dim=2)[1][1, :n],
    "split": lambda b, n: b[0].split([b.shape[1] - n, n])[1][:, 1 : K + 1],
    "transposed": lambda b, n: b.transpose(0, 1)[1 : n + 1, 1, K:],
    "detached": lambda b, n: b[0, 1 : n + 1, K:].detach(),
    "of_detached": lambda b, n: b[1].detach()[:n, K:],
    "other_dtype": lambda b, n: b.view(torch.float32)[0, 1 : n + 1, K:].view(torch.int32),
}
BUFFERS = {
    "intermediate": lambda rows: poisoned(2, rows, 2 * K),
    "input": lambda rows: poisoned(2, rows, 2 * K),
    "offset_input": lambda rows: poisoned(3, rows, 2 * K)[1:],
    "input_that_moves": lambda rows: poisoned(3, rows, 2 * K)[int(rows > 5) :][:2],
}


def check_every_view(kind, device="cpu", **options):
    def select(scores, *buffers):
        buffers = [each + 1 if kind == "intermediate" else each for each in buffers]
        for view, buffer in zip(VIEWS.values(), buffers, strict=True):
            dsa_kernels.topk(scores, K, out=view(buffer, len(scores)))
        return {name: buffer + 1 for name, buffer in zip(VIEWS, buffers, strict=True)}

    def arguments(rows, n):
        return torch.randn(n, 99), *(BUFFERS[kind](rows) for _ in VIEWS)

    require_like_eager(select, arguments, device, **options)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", BUFFERS)
@pytest.mark.parametrize(("dynamic", "inference_mode"), [(False, False), (True, True)])
def test_every_view_of_every_buffer(kind, dynamic, inference_mode):
    with torch.inference_mode(inference_mode):
        check_every_view(kind, dynamic=dynamic)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["intermediate", "offset_input"])
def test_every_view_under_the_older_functionalization(kind):
    """vLLM turns the newer one off."""
    with torch._inductor.config.patch(enable_auto_functionalized_v2=False):
        check_every_view(kind, dynamic=True)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", BUFFERS)
def test_every_view_on_a_gpu(kind):
    check_every_view(kind, "cuda", dynamic=True)


def every_writer(kv, store, indices, metadata, scores, positions, cache, table):
    """Each wrapper writes into the last rows of an intermediate."""
    n = len(positions)
    kv, store, indices, metadata = kv * 2, store * 2, indices + 1, metadata + 1
    heads = kv[:, -n:, :, HEAD_SIZE:]
    dsa_kernels.rotary_embedding(positions, heads[0], None, HEAD_SIZE, cache)
    fused = dsa_kernels.FusedSetKVBufferArg(
        heads[3], store[0, -n:], store[1, -n:], positions.argsort()
    )
    dsa_kernels.apply_rope_with_cos_sin_cache_inplace(
        heads[1], heads[2], cache, positions, is_neox=False, fused_args=fused
    )

    out, lengths = indices[:, -n:], positions.int() + K
    dsa_kernels.topk(
        scores,
        K,
        out=out[0],
        offsets=positions,
        out_positions=out[8],
        out_values=kv[0, -n:, 0, 1 : K + 1],
    )
    dsa_kernels.topk_transform_paged(scores, lengths, table, out[1], PAGE_SIZE, out[2])
    dsa_kernels.topk_transform_paged_v2(scores, lengths, table, out[3], PAGE_SIZE, None)
    dsa_kernels.deepseek_v4_topk_transform_512(scores, lengths, table, out[4], PAGE_SIZE, out[5])
    dsa_kernels.topk_transform_ragged_v2(scores, lengths, out_offsets=lengths, out_indices=out[6])
    dsa_kernels.topk_transform_packed_v2(
        scores, lengths, table, out[7], PAGE_SIZE, row_starts=lengths % 2
    )

    def backend(index):
        vectors, pages = metadata[index, :4, -n - 1 :, 0], metadata[index, 4, -n:]
        return vectors[0, 1:], vectors[1], pages, vectors[2, 1:], vectors[3]

    bounds = torch.cat([lengths[:1], lengths])
    source = (lengths, bounds, table[:, :K], lengths + 1, bounds + 1)
    dsa_kernels.copy_metadata(dsa_kernels.Metadata(*source), [dsa_kernels.Metadata(*backend(0))])
    absent = (None, None, None)
    dsa_kernels.fused_metadata_copy_cuda(
        *(*source[:4], None, source[4], *absent),
        *(*backend(1)[:4], None, backend(1)[4], *absent),
        *(0, n, K, K, n),
    )
    dsa_kernels.fused_metadata_copy_multi_cuda(
        *source, *absent, *backend(2), *absent, *backend(3), *absent, *backend(4), *absent, n, K, n
    )
    return kv, store, indices, metadata


@pytest.mark.exhaustive
@on_each_device
def test_every_wrapper_writes_at_a_dynamic_offset(device):
    def arguments(rows, n):
        return (
            torch.randn(4, rows, 2, 2 * HEAD_SIZE),
            torch.randn(2, rows, 2 * HEAD_SIZE),
            poisoned(9, rows, K),
            poisoned(5, 5, rows, K),
            torch.randn(n, 99),
            torch.randperm(50)[:n],
            torch.randn(50, HEAD_SIZE),
            integers(1000, n, 25),
        )

    require_like_eager(every_writer, arguments, device, dynamic=True)


def test_sizes_that_turn_dynamic_on_the_second_call():
    def rotate(positions, kv, cache):
        kv = kv * 2
        torch.ops.dsa_kernels.rotary_embedding(
            positions, kv[-len(positions) :, 512:], None, 64, cache, True
        )
        return kv

    def arguments(rows, n):
        return torch.randperm(50)[:n], torch.randn(rows, 576), torch.randn(50, 64)

    require_like_eager(rotate, arguments)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_that_are_slices_of_one_tensor(dynamic):
    def rotate(positions, q, k, cache):
        before = q.clone()
        dsa_kernels.rotary_embedding(positions, q, k, HEAD_SIZE, cache)
        return q + before

    def arguments(rows, n):
        q, k, _ = torch.randn(rows, 3 * HEAD_SIZE)[-n:].chunk(3, dim=1)
        return torch.randperm(50)[:n], q, k, torch.randn(50, HEAD_SIZE)

    require_like_eager(rotate, arguments, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.exhaustive), True])
def test_an_input_at_an_offset_whose_earlier_contents_are_needed(dynamic):
    def select_twice(scores, out):
        before = out.clone()
        dsa_kernels.topk(scores, K, out=out)
        between = out.clone()
        dsa_kernels.topk(-scores, K, out=out)
        return before + between * out

    def arguments(rows, n):
        return torch.randn(n, 99), integers(99, 3 * rows, K)[rows - n :][:n]

    require_like_eager(select_twice, arguments, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.exhaustive), True])
def test_contiguous_views_keep_what_the_op_does_not_overwrite(dynamic):
    def step(keys, caches, positions, q, angles):
        dsa_kernels.store_attention_keys(keys, caches[1], positions)
        dsa_kernels.rotary_embedding(positions, q[-len(keys) :], None, HEAD_SIZE, angles)
        return positions

    def arguments(rows, n):
        caches = torch.randint(256, (3, rows, 656), dtype=torch.uint8)[1:]
        q, angles = torch.randn(rows + 1, HEAD_SIZE)[1:], torch.randn(n, HEAD_SIZE)
        return torch.randn(n, 576), caches, torch.randperm(n), q, angles

    require_like_eager(step, arguments, dynamic=dynamic)


@torch.library.custom_op("test_compiled_views::fill", mutates_args=["out"])
def fill(out: torch.Tensor) -> None:
    out.fill_(7)


def test_torch_still_misplaces_the_views_of_an_op_that_does_not_help_it():
    """Once this fails under every torch that we support, delete `tracing._functionalize`."""

    def fill_last_rows(buffer, rows):
        buffer = buffer + 1
        fill(VIEWS["last_rows"](buffer, len(rows)))
        return buffer

    with pytest.raises(AssertionError, match="Tensor-likes are not equal"):
        require_like_eager(
            fill_last_rows, lambda rows, n: (poisoned(2, rows, 2 * K), torch.ones(n)), dynamic=True
        )


@pytest.mark.parametrize(
    "inference_mode", [False, pytest.param(True, marks=pytest.mark.exhaustive)]
)
def test_the_views_of_a_model_are_written_without_a_copy(inference_mode):
    def step(positions, hidden, weight, cache, scores, out):
        heads = (hidden @ weight).view(-1, 5, 192)
        dsa_kernels.apply_rope_with_cos_sin_cache_inplace(
            heads[:, :4, 128:], heads[:, 4:, 128:], cache, positions, is_neox=False
        )
        dsa_kernels.topk(scores, K, out=out)
        return heads, dsa_kernels.topk(scores, K)

    with torch.inference_mode(inference_mode):
        arguments = (
            *(torch.arange(7), torch.randn(7, 8), torch.randn(8, 5 * 192), torch.randn(50, 64)),
            *(torch.randn(7, 99), poisoned(9, K)[:7]),
        )
        # This makes an input's offset symbolic too, unless it is 0. Such an input needs a copy.
        for index in (0, 1, 4, 5):
            torch._dynamo.mark_dynamic(arguments[index], 0)
        eager_arguments = copy.deepcopy(arguments)
        results, (code,) = run_and_get_code(torch.compile(step, fullgraph=True), *arguments)
        assert_close((results, arguments), (step(*eager_arguments), eager_arguments), **EXACTLY)
    assert code.count("  torch.ops.dsa_kernels.") == 3
    assert "cpp_fused" not in code  # The name of every kernel that Inductor generates.
