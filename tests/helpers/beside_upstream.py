"""Loads beside an `sgl_kernel`, and checks whose kernels run: beside_upstream.py DEVICE STEP...

Each step is a line of Python, which may call the functions here.
"""

import sys

import torch

K = 2048
DEVICE = sys.argv[1]
ops = torch.ops.sgl_kernel


def clustered_row():
    """Upstream's kernel drops winners from a cluster this tight, and leaves its order open."""
    from dsa_kernels import reference

    scores = (1 + torch.randperm(65536) * 2.0**-23)[None]
    lengths = torch.tensor([65536], dtype=torch.int32, device=DEVICE)
    return scores.to(DEVICE), lengths, reference.topk(scores, K).to(DEVICE)


def topk_is_ours(op=None):
    scores, lengths, expected = clustered_row()
    out = torch.zeros_like(expected)
    (op or ops.fast_topk)(scores, out, lengths, None)
    return torch.equal(out, expected)


def rotary_is_ours():
    """A quarter turn. Upstream's kernel would read this cache as the query's type."""
    query = torch.tensor([[1.0, 2.0]], dtype=torch.bfloat16, device=DEVICE)
    cache, positions = torch.tensor([[0.0, 1.0]], device=DEVICE), torch.tensor([0], device=DEVICE)
    ops.rotary_embedding(positions, query, None, 2, cache, True)
    return query.tolist() == [[-2.0, 1.0]]


def check_every_name_is_ours(wrap=lambda function: function):
    scores, lengths, expected = clustered_row()
    table = torch.randperm(65536, dtype=torch.int32, device=DEVICE)[None]
    bounds = torch.tensor([0, 1], dtype=torch.int32, device=DEVICE)

    def select(scores):
        out = [torch.zeros_like(expected) for _ in range(4)]
        ops.fast_topk(scores, out[0], lengths, None)
        ops.fast_topk_transform_fused(scores, lengths, out[1], table, bounds, None)
        ops.fast_topk_transform_ragged_fused(scores, lengths, out[2], bounds[1:], None)
        ops.deepseek_v4_topk_transform_512(scores, lengths, table, out[3], 1, None)
        return torch.stack(out)

    mapped = table.gather(1, expected.long())
    assert torch.equal(wrap(select)(scores), torch.stack([expected, mapped, expected + 1, mapped]))
    assert rotary_is_ours()

    # No release after 0.3.21 has this op.
    q = torch.tensor([[[1.0, 2.0]]], dtype=torch.bfloat16, device=DEVICE)
    cache, positions = torch.tensor([[0.0, 1.0]], device=DEVICE), torch.tensor([0], device=DEVICE)
    q_rope, k_rope = torch.zeros_like(q), torch.zeros_like(q)
    ops.apply_rope_pos_ids_cos_sin_cache(
        q, q, q_rope, k_rope, cache, positions, False, False, None, None, None, None
    )
    assert q_rope.tolist() == k_rope.tolist() == [[[-2.0, 1.0]]]


def compiled(function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def check_the_fake_gets_what_we_refuse(wrap=lambda function: function):
    def select(scores):
        out = torch.zeros(1, K + 1, dtype=torch.int32)
        ops.fast_topk(scores, out, torch.tensor([9]).int(), None)
        return out

    assert (wrap(select)(torch.zeros(1, 9)) == sys.modules["sgl_kernel"].MARK).all()


def check_the_real_wheel_works():
    """Upstream's other kernels still run, and so does its own wrapper of one that we replaced."""
    import sgl_kernel

    gates = torch.randn(4, 256, dtype=torch.float16, device="cuda")
    expected = torch.nn.functional.silu(gates[:, :128]) * gates[:, 128:]
    torch.testing.assert_close(sgl_kernel.silu_and_mul(gates), expected, atol=1e-2, rtol=1e-2)
    scores, lengths, expected = clustered_row()
    assert torch.equal(sgl_kernel.fast_topk_v2(scores, lengths, K), expected)


if __name__ == "__main__":
    torch.manual_seed(0)
    for step in sys.argv[2:]:
        exec(step)
