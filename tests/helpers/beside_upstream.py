"""Loads beside whichever `sgl_kernel` is importable: beside_upstream.py DEVICE STEP..."""

import importlib
import sys

import torch

K = 2048


def check_overridden_ops_are_ours(device):
    from dsa_kernels import reference

    ops = torch.ops.sgl_kernel
    # Upstream's kernel drops winners from a cluster this tight, and leaves its order open.
    scores = (1 + torch.randperm(65536) * 2.0**-23)[None]
    lengths = torch.tensor([65536], dtype=torch.int32)
    table = torch.randperm(65536, dtype=torch.int32)[None]
    expected = reference.topk(scores, K)
    mapped = table.gather(1, expected.long())
    bounds = torch.tensor([0, 1], dtype=torch.int32, device=device)
    scores, lengths, table = scores.to(device), lengths.to(device), table.to(device)
    out = torch.zeros(4, 1, K, dtype=torch.int32, device=device)

    ops.fast_topk(scores, out[0], lengths, None)
    ops.fast_topk_transform_fused(scores, lengths, out[1], table, bounds, None)
    ops.fast_topk_transform_ragged_fused(scores, lengths, out[2], bounds[1:], None)
    ops.deepseek_v4_topk_transform_512(scores, lengths, table, out[3], 1, None)
    assert torch.equal(out.cpu(), torch.stack([expected, mapped, expected + 1, mapped]))

    # A quarter turn. Upstream's kernel would read this cache as the query's type.
    query = torch.tensor([[1.0, 2.0]], dtype=torch.bfloat16, device=device)
    cache = torch.tensor([[0.0, 1.0]], device=device)
    ops.rotary_embedding(bounds[:1].long(), query, None, 2, cache, True)
    assert query.tolist() == [[-2.0, 1.0]]


def check_missing_ops_are_defined(device):
    """No release after 0.3.21 has this op."""
    q = torch.tensor([[[1.0, 2.0]]], dtype=torch.bfloat16, device=device)
    cache, positions = torch.tensor([[0.0, 1.0]], device=device), torch.tensor([0], device=device)
    q_rope, k_rope = torch.zeros_like(q), torch.zeros_like(q)
    torch.ops.sgl_kernel.apply_rope_pos_ids_cos_sin_cache(
        q, q, q_rope, k_rope, cache, positions, False, False, None, None, None, None
    )
    assert q_rope.tolist() == k_rope.tolist() == [[[-2.0, 1.0]]]


def check_fake(sgl_kernel):
    """What we refuse stays upstream's."""
    for _ in range(2):
        out = torch.zeros(1, K + 1, dtype=torch.int32)
        torch.ops.sgl_kernel.fast_topk(torch.zeros(1, 9), out, torch.tensor([9]).int(), None)
        assert (out == sgl_kernel.MARK).all()


def check_real(sgl_kernel):
    """Upstream's other kernels still run, and so does its own wrapper of one that we replaced."""
    gates = torch.randn(4, 256, dtype=torch.float16, device="cuda")
    expected = torch.nn.functional.silu(gates[:, :128]) * gates[:, 128:]
    torch.testing.assert_close(sgl_kernel.silu_and_mul(gates), expected, atol=1e-2, rtol=1e-2)
    scores = torch.arange(3000.0, device="cuda")[None]
    lengths = torch.tensor([3000], dtype=torch.int32, device="cuda")
    assert sgl_kernel.fast_topk_v2(scores, lengths, K).tolist() == [list(range(3000 - K, 3000))]


def main(device, *order):
    torch.manual_seed(0)
    for name in order:
        if name == "install":
            importlib.import_module("dsa_kernels").install()
        else:
            importlib.import_module(name)
    import sgl_kernel

    import dsa_kernels

    dsa_kernels.install()
    check_overridden_ops_are_ours(device)
    check_missing_ops_are_defined(device)
    if hasattr(sgl_kernel, "MARK"):
        check_fake(sgl_kernel)
    elif device == "cuda":
        check_real(sgl_kernel)


if __name__ == "__main__":
    main(*sys.argv[1:])
