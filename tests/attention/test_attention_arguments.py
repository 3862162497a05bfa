"""What sparse attention refuses."""

import pytest
import torch

import dsa_kernels
from dsa_kernels import UnsupportedError
from helpers.attention_cases import make_call
from helpers.backends import Backend


def arguments():
    call = make_call(2, 3, 4)
    return {
        **vars(call),
        "q": call.q[..., :512],
        "q_rope": call.q[..., 512:],
        "lengths": torch.tensor([4, 2], dtype=torch.int32),
        "sink": torch.zeros(3),
        "out": torch.full((2, 3, 512), 7, dtype=torch.bfloat16),
        "lse": torch.full((2, 3), 7.0),
    }


WRONG = [
    ("q", lambda q: q.half(), "must have dtype bfloat16, but has float16"),
    (
        "q",
        lambda q: q.new_zeros(2, 3, 576),
        r"must have shape \[rows, heads, 512\] when q_rope is g",
    ),
    ("q", lambda q: q[0], "must have shape"),
    ("q", lambda q: q[:, :0], "must have at most 16777216 rows, and from 1 to 128 heads"),
    ("q", lambda q: q[:, :1].expand(-1, 129, -1), "must have .* from 1 to 128 heads"),
    ("q", lambda q: q[:1].expand(2**40, -1, -1), "must have at most 16777216 rows"),
    ("q_rope", lambda q: q[..., :32], r"must have shape \[2, 3, 64\]"),
    ("q_rope", lambda q: q.float(), "must have dtype bfloat16"),
    ("cache", lambda c: c.view(torch.float8_e4m3fn), "must have dtype uint8"),
    ("cache", lambda c: c[:, :576], r"must have shape \[slots, 656\]"),
    ("cache", lambda c: c.view(-1, 4, 1, 656), r"must have shape \[slots, 656\]"),
    ("cache", lambda c: c[:1].expand(2**31, -1), "must have at most 2147483647 slots"),
    ("cache", lambda c: c.new_zeros(5, 660)[:, :656], "must have .* a multiple of 16 bytes apart"),
    ("cache", lambda c: c.new_zeros(5, 1312)[:, ::2], "must have contiguous slots"),
    ("cache", lambda c: c.flatten()[8:664][None], "must start at a multiple of 16 bytes"),
    ("slots", lambda s: s[:1], r"must have shape \[2, k\]"),
    ("slots", lambda s: s[:, None], r"must have shape \[2, k\]"),
    ("slots", lambda s: s[:, :1].expand(-1, 4097), "must have .* k at most 4096"),
    ("slots", lambda s: s[:, :1].long().expand(-1, 2**40), "must have .* k at most 4096"),
    ("slots", lambda s: s.float(), "must have dtype int32"),
    ("scale", lambda _: torch.nan, "must be a number from"),
    ("scale", lambda _: 1e39, "must be a number from"),
    ("lengths", lambda n: n[:1], r"must have shape \[2\]"),
    ("lengths", lambda n: n.short(), "must have dtype int32"),
    ("sink", lambda s: s[:2], r"must have shape \[3\]"),
    ("sink", lambda s: s.bfloat16(), "must have dtype float32"),
    ("out", lambda o: o[..., :256], r"must have shape \[2, 3, 512\]"),
    ("out", lambda o: o.float(), "must have dtype bfloat16"),
    ("out", lambda o: o[:1].expand(2, -1, -1), "must not repeat elements"),
    ("out", lambda o: o.new_zeros(2, 3, 1024)[..., ::2], "must have stride 1"),
    ("out", lambda o: o.as_strided((2, 3, 512), (600, 100, 1)), "must not repeat elements"),
    ("lse", lambda e: e.T, r"must have shape \[2, 3\]"),
    ("lse", lambda e: e.double(), "must have dtype float32"),
    ("lse", lambda e: e[:, :1].expand(-1, 3), "must not repeat elements"),
]


@pytest.mark.parametrize(("name", "spoil", "message"), WRONG)
def test_a_wrong_argument_is_named_before_anything_is_written(name, spoil, message):
    given = arguments()
    with pytest.raises(UnsupportedError, match=f"{name} {message}"):
        dsa_kernels.sparse_attention(**{**given, name: spoil(given[name])})
    assert given["out"].eq(7).all() and given["lse"].eq(7).all()


@pytest.mark.parametrize("name", ["q", "cache", "slots", "scale", "lengths", "sink", "lse"])
def test_an_argument_of_another_type(name):
    with pytest.raises(TypeError, match=f"{name} must be a"):
        dsa_kernels.sparse_attention(**{**arguments(), name: [1]})


def test_a_refusal_comes_before_a_huge_output():
    call = make_call(1, 1, 1)
    with pytest.raises(UnsupportedError, match="slots must have shape"):
        dsa_kernels.sparse_attention(call.q.expand(2**24, 128, -1), call.cache, call.slots, 1)


@pytest.mark.parametrize(
    ("name", "other", "view"),
    [
        ("out", "q", lambda q: q),
        ("out", "cache", lambda c: c.view(torch.bfloat16).flatten()[:3072].view(2, 3, 512)),
        ("lse", "out", lambda out: out.view(torch.float32)[..., 0]),
        ("lse", "slots", lambda slots: slots.view(torch.float32)[:, :3]),
    ],
)
def test_an_output_shares_no_memory(name, other, view):
    given = arguments()
    with pytest.raises(UnsupportedError, match="must not share memory") as refusal:
        dsa_kernels.sparse_attention(**{**given, name: view(given[other])})
    assert {name, other} <= set(str(refusal.value).replace(",", " ").split())


def test_there_is_no_backward_pass():
    call = make_call(1, 1, 2)
    out = dsa_kernels.sparse_attention(call.q.requires_grad_(), call.cache, call.slots, 1)
    with pytest.raises(RuntimeError, match="sparse_attention is for inference"):
        out.sum().backward()


@pytest.mark.parametrize("amd", [Backend("emulator64", lanes=64).as_param()])
def test_amd_is_refused_even_without_rows(amd):
    with amd.active():
        assert "AMD" in dsa_kernels.why_unsupported("attention", "cpu")
        with pytest.raises(UnsupportedError, match="AMD"):
            make_call(1, 1, 1).run()


def test_a_form_can_be_asked_about():
    assert dsa_kernels.why_unsupported("attention", "cpu", heads=128, k=4096) is None
    assert "656" in dsa_kernels.why_unsupported("attention", "cpu", slot_bytes=584)


def test_the_scale_may_be_any_real_number():
    numpy = pytest.importorskip("numpy")
    given = {**arguments(), "out": None}
    results = [
        dsa_kernels.sparse_attention(**{**given, "scale": each}) for each in (numpy.float32(2), 2.0)
    ]
    assert torch.equal(*results)
