"""The interpreter's self-test: Triton's machine code for gfx942 and gfx950, against torch.

Triton's AMD backend has its own account of which lane holds what, and that account is in use on
real GPUs. If its kernels give torch's results here, the two agree.
"""

import itertools
from functools import cache, partial

import pytest
import torch
from triton.experimental.gluon import language as gl

from helpers.interpreter import triton_kernels as kernels
from helpers.interpreter.machine import TARGETS, InterpreterError, Machine
from helpers.interpreter.native import interpreter

FP32, FP16, BF16 = torch.float32, torch.float16, torch.bfloat16
FP8 = {"gfx942": torch.float8_e4m3fnuz, "gfx950": torch.float8_e4m3fn}
BF8 = {"gfx942": torch.float8_e5m2fnuz, "gfx950": torch.float8_e5m2}

# In the order of `Mistake` in interpreter.h, each with the opcodes that it touches.
MISTAKES = {
    "D transposed": ("v_mfma",),
    "D's rows in another order": ("v_mfma",),
    "neighbours swapped in A": ("x8_", "x16_", "x32_", "f8f6f4"),
    "a lane's 32 fp8 values in one run of k": ("v_mfma_scale",),
    "the bits that choose a scale's byte swapped": ("v_mfma_scale",),
    "the other target's FP8": ("fp8", "bf8", "f8f6f4"),
    "the other half converted": ("v_cvt_pk_fp8", "v_cvt_pk_bf8", "v_cvt_pk_f32", "v_cvt_scalef32"),
    "a transposing read that does not": ("_tr_",),
    "a load to LDS with its lanes reversed": ("_lds",),
    "the other lanes swapped": ("v_permlane",),
}
# A Triton whose code no longer has these would prove nothing of them.
SHAPES = [
    *("16x16x4_f32", "32x32x2_f32"),
    *(f"{shape}_{kind}" for shape in ("16x16x16", "32x32x8") for kind in ("f16", "bf16")),
    *(
        f"{shape}_{a}_{b}"
        for shape in ("16x16x32", "32x32x16")
        for a in ("fp8", "bf8")
        for b in ("fp8", "bf8")
    ),
]
NEEDED = {
    "gfx942": [*SHAPES, "v_cvt_pk_f32_fp8", "v_cvt_pk_fp8_f32", "v_accvgpr_", "v_exp_f32"],
    "gfx950": [
        *SHAPES,
        *(f"{shape}_{kind}" for shape in ("16x16x32", "32x32x16") for kind in ("f16", "bf16")),
        *(
            f"v_mfma_{scale}f32_{shape}_f8f6f4"
            for scale in ("", "scale_")
            for shape in ("16x16x128", "32x32x64")
        ),
        *("ds_read_b64_tr_b4", "ds_read_b64_tr_b8", "ds_read_b64_tr_b16", "_lds"),
        *(
            "v_permlane16_swap",
            "v_permlane32_swap",
            "v_cvt_scalef32_pk_f32_fp8",
            "v_cvt_scalef32_pk_bf16_fp4",
        ),
    ],
}


def require_close(actual, expected, tolerance):
    """The tolerance is in deviations of the results."""
    assert (actual.double() - expected).abs().max() <= tolerance * expected.std()


def lopsided(rows, columns):
    """No two rows or columns have the same spread."""
    return (
        (torch.randn(rows, columns) + 0.3)
        * torch.rand(rows, 1).add(0.5)
        * torch.rand(columns).add(0.5)
    )


def product_case(machine, a_type, b_type, size, step, by_rows, to_lds=False, waves=4):
    m, n, k = 128 if waves == 1 else 64, 128, 4 * step
    a, b, c, out = (
        lopsided(m, k).to(a_type),
        lopsided(k, n).to(b_type),
        lopsided(m, n),
        torch.zeros(m, n),
    )
    constants = {"M": m, "N": n, "K": k, "STEP": step, "BY_ROWS": by_rows}
    tensors = a, b if by_rows else b.T.contiguous(), c, out
    kernels.call(
        machine,
        kernels.product,
        tensors,
        constants,
        to_lds=to_lds,
        matrix_instr_nonkdim=size,
        num_warps=waves,
    )
    require_close(out, a.double() @ b.double() + c, 1e-5)


def scaled_operand(kind, rows, k, pairs_k=True):
    """Its bytes, its scales, and the values that they stand for."""
    scales = torch.randint(124, 131, (rows, k // 32), dtype=torch.uint8)
    if kind == "bf16":
        values = lopsided(rows, k).to(BF16)
        return values, scales, values.double()
    if kind == "e2m1":
        codes = torch.randint(16, (rows, k), dtype=torch.uint8)
        values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes.long() % 8] * (
            1 - 2.0 * (codes // 8)
        )
        codes = codes if pairs_k else codes.T.contiguous()
        stored = codes[:, ::2] | codes[:, 1::2] << 4
    else:
        values = lopsided(rows, k).to((FP8 if kind == "e4m3" else BF8)["gfx950"])
        stored = values.view(torch.uint8)
    return stored, scales, values.double() * 2 ** (scales.double() - 127).repeat_interleave(32, 1)


def scaled_case(machine, a_kind, b_kind, size, pairs_k=True):
    m, n, k = 64, 128, 256
    (*a, a_values), (*b, b_values) = (
        scaled_operand(a_kind, m, k),
        scaled_operand(b_kind, n, k, pairs_k),
    )
    out, constants = (
        torch.zeros(m, n),
        {"M": m, "N": n, "K": k, "A": a_kind, "B": b_kind, "PAIRS_K": pairs_k},
    )
    kernels.call(
        machine, kernels.scaled_product, (*a, *b, out), constants, matrix_instr_nonkdim=size
    )
    require_close(out, a_values @ b_values.T, 1e-5)


def attention_case(machine, size):
    m, n, d = 128, 64, 128
    q, keys = (lopsided(rows, d).div(3).to(FP8[machine.name]) for rows in (m, n))
    values, out = lopsided(n, d).to(BF16), torch.zeros(m, d)
    kernels.call(
        machine,
        kernels.attend,
        (q, keys, values, out),
        {"M": m, "N": n, "D": d},
        matrix_instr_nonkdim=size,
    )
    shares = (q.double() @ keys.double().T * torch.tensor(2.0).log()).softmax(1)
    require_close(out, shares @ values.double(), 5e-2)  # The shares pass through bf16.


def swap_case(machine, lanes):
    """The bit of an index that chose one of two registers changes places with a bit of the lane."""
    bits = [[1 << n] for n in range(7)]
    before = gl.DistributedLinearLayout(bits[6:], bits[:6], [], [], [128])
    after = gl.DistributedLinearLayout(
        [[lanes]], [[64] if bit == [lanes] else bit for bit in bits[:6]], [], [], [128]
    )
    values, out = torch.randn(2, 128)
    kernels.call(
        machine, kernels.move, (values, out), {"BEFORE": before, "AFTER": after}, num_warps=1
    )
    require_close(out, values, 0)


def conversion_case(machine, source, target):
    """Every narrow code, or every bf16 value that fits the target, which includes all the ties."""
    if source.itemsize == 1:
        values = torch.arange(256, dtype=torch.uint8).repeat(16)[torch.randperm(4096)].view(source)
    else:
        values = torch.randperm(65536).short().view(BF16)
        values = values.where(values.abs() <= torch.finfo(target).max, 1).to(source)
    out = torch.zeros(len(values), dtype=target)
    kernels.call(machine, kernels.convert, (values, out), {"N": 2048}, blocks=len(values) // 2048)
    expected = values.float().to(target).float()
    torch.testing.assert_close(out.float(), expected, rtol=0, atol=0, equal_nan=True)


def cases(machine):
    fp8, bf8, is_gfx950 = FP8[machine.name], BF8[machine.name], machine.name == "gfx950"
    for size in (16, 32):
        # A step of 16 or 32 values makes gfx950 use gfx942's shallower instructions.
        shallow = 256 // size
        pairs = [
            (FP32, FP32, 16),
            (FP16, FP16, shallow),
            (BF16, BF16, shallow),
            (FP16, FP16, 64),
            (BF16, BF16, 64),
        ]
        pairs += [(a, b, 32) for a in (fp8, bf8) for b in (fp8, bf8)] + [
            (fp8, fp8, 128),
            (fp8, bf8, 128),
        ]
        for a, b, step in pairs:
            for by_rows in (False, True) if a == b != bf8 and step > 32 else (False,):
                yield partial(product_case, machine, a, b, size, step, by_rows)
        yield partial(attention_case, machine, size)
        if is_gfx950:
            yield partial(product_case, machine, fp8, fp8, size, 128, False, True)
            yield partial(swap_case, machine, size)
            for kinds in (
                "e4m3 e4m3",
                "e5m2 e4m3",
                "e4m3 e2m1",
                "e2m1 e4m3",
                "e2m1 e2m1",
                "bf16 e2m1",
                "bf16 e4m3",
            ):
                yield partial(scaled_case, machine, *kinds.split(), size)
            yield partial(scaled_case, machine, "e2m1", "e2m1", size, False)
    # One wave holds so many sums that it needs the AGPRs.
    yield partial(product_case, machine, fp8, fp8, 32, 32, False, waves=1)
    for narrow, wide in itertools.product((fp8, bf8), (FP32, FP16, BF16)):
        yield partial(conversion_case, machine, narrow, wide)
        yield partial(conversion_case, machine, wide, narrow)


CASES = {name: [*cases(Machine(name))] for name in TARGETS}
EVERY_CASE = [*itertools.chain(*CASES.values())]


def name_of(case):
    machine, *arguments = case.args
    return "-".join(map(str, [machine.name, case.func.__name__, *arguments])).replace("torch.", "")


@cache
def opcodes_run_by(case):
    case()
    machine = case.args[0]
    return " ".join(machine.records[-1].kernel.code.opcodes_reached())


def fails(case):
    try:
        case()
    except (AssertionError, InterpreterError):
        return True
    return False


@pytest.mark.parametrize("case", EVERY_CASE, ids=name_of)
def test_a_kernel_gives_torchs_results(case):
    assert opcodes_run_by(case)


@pytest.mark.parametrize("target", TARGETS)
def test_the_kernels_hold_the_opcodes_that_matter(target):
    opcodes = " ".join(map(opcodes_run_by, CASES[target]))
    assert [each for each in NEEDED[target] if each not in opcodes] == []


@pytest.mark.parametrize(("number", "mistake"), [*enumerate(MISTAKES, 1)])
def test_a_mistake_is_noticed(number, mistake):
    parts = MISTAKES[mistake]
    exposed = [case for case in EVERY_CASE if any(part in opcodes_run_by(case) for part in parts)]
    interpreter().interpreter_make_mistake(number)
    try:
        assert any(map(fails, exposed))
    finally:
        interpreter().interpreter_make_mistake(0)
