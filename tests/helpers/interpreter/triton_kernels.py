"""Small Triton kernels for the interpreter's self-test, and a way to run them in it."""

from functools import cache

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource

TYPES = {
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.uint8: "u8",
    torch.int32: "i32",
    torch.float8_e4m3fnuz: "fp8e4b8",
    torch.float8_e4m3fn: "fp8e4nv",
    torch.float8_e5m2fnuz: "fp8e5b16",
    torch.float8_e5m2: "fp8e5",
}


@triton.jit
def product(
    a,
    b,
    c,
    out,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    STEP: tl.constexpr,
    BY_ROWS: tl.constexpr,
):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, STEP)
    total = tl.load(c + m * N + n)
    for first in range(0, K, STEP):
        x = tl.load(a + m * K + first + k[None, :])
        y = tl.load(b + ((first + k[:, None]) * N + n if BY_ROWS else n * K + first + k[:, None]))
        total = tl.dot(x, y, total, input_precision="ieee")
    tl.store(out + m * N + n, total)


@triton.jit
def scaled_product(
    a,
    a_scales,
    b,
    b_scales,
    out,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    A: tl.constexpr,
    B: tl.constexpr,
    PAIRS_K: tl.constexpr,
):
    """Two fp4 values of a byte are neighbours along k, or in b without PAIRS_K, along n."""
    KA: tl.constexpr = K // 2 if A == "e2m1" else K
    KB: tl.constexpr = K // 2 if B == "e2m1" else K
    m, n, run = tl.arange(0, M), tl.arange(0, N), tl.arange(0, K // 32)[None, :]
    x = tl.load(a + m[:, None] * KA + tl.arange(0, KA)[None, :])
    if PAIRS_K:
        y = tl.load(b + n[None, :] * KB + tl.arange(0, KB)[:, None])
    else:
        y = tl.load(b + tl.arange(0, N // 2)[None, :] + tl.arange(0, K)[:, None] * (N // 2))
    x_scales = None if A == "bf16" else tl.load(a_scales + m[:, None] * (K // 32) + run)
    y_scales = tl.load(b_scales + n[:, None] * (K // 32) + run)
    tl.store(
        out + m[:, None] * N + n[None, :],
        tl.dot_scaled(x, x_scales, A, y, y_scales, B, rhs_k_pack=PAIRS_K),
    )


@triton.jit
def attend(q, keys, values, out, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr):
    """One product's result is summed across lanes, and becomes another's source."""
    m, n, d = tl.arange(0, M)[:, None], tl.arange(0, N), tl.arange(0, D)
    scores = tl.dot(tl.load(q + m * D + d[None, :]), tl.load(keys + n[None, :] * D + d[:, None]))
    shares = tl.exp2(scores - tl.max(scores, 1)[:, None])
    total = tl.dot(shares.to(tl.bfloat16), tl.load(values + n[:, None] * D + d[None, :]))
    tl.store(out + m * D + d[None, :], total / tl.sum(shares, 1)[:, None])


@triton.jit
def convert(values, out, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(out + at, tl.load(values + at).to(out.dtype.element_ty))


@gluon.jit
def move(values, out, BEFORE: gl.constexpr, AFTER: gl.constexpr):
    held = gl.load(values + gl.arange(0, 128, BEFORE))
    gl.store(out + gl.arange(0, 128, AFTER), gl.convert_layout(held, AFTER))


@cache
def _compiled(machine, function, types, constants, options, to_lds):
    signature = dict(zip(function.arg_names, types, strict=False)) | {
        name: "constexpr" for name, _ in constants
    }
    aligned = {(n,): [["tt.divisibility", 16], ["tt.pointer_range", 32]] for n in range(len(types))}
    with triton.knobs.amd.scope(), triton.knobs.language.scope():
        triton.knobs.language.default_fp_fusion = True  # Left unset, it warns.
        triton.knobs.amd.use_async_copy = to_lds
        source = (GluonASTSource if function.is_gluon() else ASTSource)(
            function, signature, dict(constants), aligned
        )
        compiled = triton.compile(source, GPUTarget("hip", machine.name, 64), dict(options))
    [kernel] = machine.load(compiled.asm["hsaco"]).values()
    return kernel, 64 * compiled.metadata.num_warps, compiled.metadata.shared


def call(machine, function, tensors, constants, blocks=1, to_lds=False, **options):
    types = tuple("*" + TYPES[each.dtype] for each in tensors)
    kernel, threads, lds = _compiled(
        machine, function, types, (*constants.items(),), (*options.items(),), to_lds
    )
    scratch = 0, 0  # Triton adds two such pointers.
    machine.run(kernel, [blocks], threads, *tensors, *scratch, lds=lds)
