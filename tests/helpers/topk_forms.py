"""Every top-k op and wrapper behind one signature, beside the reference's answer for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

import dsa_kernels
from dsa_kernels import _runtime, reference
from helpers.topk_checks import Output


@dataclass
class Call:
    """The arguments of any form. Each form reads those that it takes."""

    scores: torch.Tensor
    k: int
    lengths: torch.Tensor
    starts: torch.Tensor | None = None
    offsets: torch.Tensor | None = None
    table: torch.Tensor | None = None
    page_size: int = 1
    row_to_batch: torch.Tensor | None = None
    cu_seqlens_q: torch.Tensor | None = None
    out: torch.Tensor | None = None
    raw: torch.Tensor | None = None


def positions(c):
    chosen = reference.topk(c.scores, c.k, lengths=c.lengths, starts=c.starts)
    return chosen, chosen


def ragged(c):
    return reference.ragged_topk(c.scores, c.k, c.lengths, c.offsets, starts=c.starts), None


def paged(c):
    return reference.paged_topk(
        c.scores, c.k, c.lengths, c.table, c.page_size, starts=c.starts, row_to_batch=c.row_to_batch
    )


def by_request(c):
    is_decode = c.starts is None and len(c.table) == len(c.scores)
    requests = None if is_decode else reference.row_to_batch(c.cu_seqlens_q, len(c.scores))
    return paged(replace(c, row_to_batch=requests))


@dataclass(frozen=True)
class Form:
    name: str
    expect: Callable  # Call -> (out, raw)
    takes: tuple[str, ...]  # The fields of Call that it reads, past the first three and `out`.
    run: Callable

    def narrow(self, call):
        return Call(
            call.scores, call.k, call.lengths, **{name: getattr(call, name) for name in self.takes}
        )

    def check(self, call, expected=None, shift=0, paddings=(0, 0)):
        """Runs on poisoned outputs. `expected` is (out, raw), by default the reference's."""
        call = self.narrow(call)
        expected_out, expected_raw = expected or self.expect(call)
        out, raw = (
            Output(len(call.scores), call.k, call.scores.device, shift, each) for each in paddings
        )
        self.run(replace(call, out=out.tensor, raw=raw.tensor))
        out.assert_holds(expected_out)
        if "raw" in self.takes:
            raw.assert_holds(expected_raw)


FORMS = {}


def form(expect, *takes):
    def register(run):
        FORMS[run.__name__] = Form(run.__name__, expect, takes, run)

    return register


@form(positions, "starts")
def topk(c):
    dsa_kernels.topk(c.scores, c.k, lengths=c.lengths, starts=c.starts, out=c.out)


@form(paged, "starts", "table", "page_size", "row_to_batch", "raw")
def topk_with_a_table(c):
    dsa_kernels.topk(
        c.scores,
        c.k,
        lengths=c.lengths,
        starts=c.starts,
        out=c.out,
        page_table=c.table,
        page_size=c.page_size,
        table_rows=c.row_to_batch,
        out_positions=c.raw,
    )


@form(ragged, "starts", "offsets")
def topk_with_offsets(c):
    dsa_kernels.topk(
        c.scores, c.k, lengths=c.lengths, starts=c.starts, out=c.out, offsets=c.offsets
    )


@form(positions, "starts")
def op_fast_topk(c):
    _runtime.ops.fast_topk(score=c.scores, indices=c.out, lengths=c.lengths, row_starts=c.starts)


@form(positions, "starts")
def fast_topk_v2(c):
    c.out.copy_(
        dsa_kernels.fast_topk_v2(score=c.scores, lengths=c.lengths, topk=c.k, row_starts=c.starts)
    )


@form(by_request, "starts", "table", "cu_seqlens_q")
def op_transform_fused(c):
    _runtime.ops.fast_topk_transform_fused(
        score=c.scores,
        lengths=c.lengths,
        dst_page_table=c.out,
        src_page_table=c.table,
        cu_seqlens_q=c.cu_seqlens_q,
        row_starts=c.starts,
    )


@form(by_request, "starts", "table", "cu_seqlens_q")
def transform_fused(c):
    result = dsa_kernels.fast_topk_transform_fused(
        score=c.scores,
        lengths=c.lengths,
        page_table_size_1=c.table,
        cu_seqlens_q=c.cu_seqlens_q,
        topk=c.k,
        row_starts=c.starts,
    )
    c.out.copy_(result)


@form(ragged, "starts", "offsets")
def op_transform_ragged_fused(c):
    _runtime.ops.fast_topk_transform_ragged_fused(
        score=c.scores,
        lengths=c.lengths,
        topk_indices_ragged=c.out,
        topk_indices_offset=c.offsets,
        row_starts=c.starts,
    )


@form(ragged, "starts", "offsets")
def transform_ragged_fused(c):
    result = dsa_kernels.fast_topk_transform_ragged_fused(
        score=c.scores,
        lengths=c.lengths,
        topk_indices_offset=c.offsets,
        topk=c.k,
        row_starts=c.starts,
    )
    c.out.copy_(result)


@form(paged, "table", "page_size", "raw")
def deepseek_v4(c):
    dsa_kernels.deepseek_v4_topk_transform_512(
        scores=c.scores,
        seq_lens=c.lengths,
        page_table=c.table,
        page_indices=c.out,
        page_size=c.page_size,
        raw_indices=c.raw,
    )


def sorted_by_value(c):
    """Ascending as unsigned words, which puts -1 last."""
    mapped, _ = paged(c)
    return mapped.gather(1, (mapped.long() % 2**32).argsort(1)), None


@form(sorted_by_value, "table", "page_size")
def deepseek_v4_sorted(c):
    dsa_kernels.deepseek_v4_topk_transform_512(
        c.scores, c.lengths, c.table, c.out, c.page_size, sort_output=True
    )


@form(paged, "table", "page_size", "raw")
def deepseek_v4_sorted_with_raw(c):
    dsa_kernels.deepseek_v4_topk_transform_512(
        c.scores, c.lengths, c.table, c.out, c.page_size, c.raw, sort_output=True
    )


@form(paged, "table", "page_size", "raw")
def transform_paged(c):
    dsa_kernels.topk_transform_paged(
        scores=c.scores,
        seq_lens=c.lengths,
        page_tables=c.table,
        out_page_indices=c.out,
        page_size=c.page_size,
        out_raw_indices=c.raw,
    )


@form(paged, "table", "page_size")
def transform_paged_v2(c):
    dsa_kernels.topk_transform_paged_v2(
        scores=c.scores,
        seq_lens=c.lengths,
        page_tables=c.table,
        out_page_indices=c.out,
        page_size=c.page_size,
        metadata=torch.empty_like(c.lengths),
        deterministic=True,
        trigger_at_entry=True,
    )


@form(positions, "page_size", "raw")
def transform_paged_v2_without_table(c):
    dsa_kernels.topk_transform_paged_v2(
        c.scores, c.lengths, None, c.out, c.page_size, None, out_raw_indices=c.raw
    )


@form(paged, "starts", "table", "page_size", "row_to_batch")
def transform_packed_v2(c):
    dsa_kernels.topk_transform_packed_v2(
        scores=c.scores,
        seq_lens=c.lengths,
        page_tables=c.table,
        out_page_indices=c.out,
        page_size=c.page_size,
        row_starts=torch.zeros_like(c.lengths) if c.starts is None else c.starts,
        row_to_batch=c.row_to_batch,
    )


@form(ragged, "starts", "offsets")
def transform_ragged_v2(c):
    dsa_kernels.topk_transform_ragged_v2(
        scores=c.scores,
        seq_lens=c.lengths,
        out_offsets=c.offsets,
        out_indices=c.out,
        row_starts=c.starts,
    )


def forms_taking(*fields):
    return [name for name, form in FORMS.items() if set(fields) <= set(form.takes)]


def call_for(form, batch, page_size=64, covers=None):
    """The batch with random offsets, and a table of random pages that has a row for each row."""
    rows, width = batch.scores.shape
    page_size = page_size if "page_size" in form.takes else 1
    pages = -(-(covers or width) // page_size)
    like = {"dtype": torch.int32, "device": batch.device}
    call = Call(
        batch.scores,
        batch.k,
        batch.lengths,
        batch.starts,
        offsets=torch.randint(2**30, (rows,), **like),
        table=torch.randint(2**30 // page_size, (rows, pages + 3), **like)[:, :pages],
        page_size=page_size,
        row_to_batch=torch.randperm(rows, **like),
        cu_seqlens_q=torch.arange(rows + 1, **like),
    )
    return form.narrow(call)
