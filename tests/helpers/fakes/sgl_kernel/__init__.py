"""Stands in for upstream's kernel wheel, which loads only under one CUDA build of torch.

It has the schemas of release 0.4.4 for ROCm. Its kernels compute nothing: they fill their output
with MARK, so that a test can tell whose kernel ran.
"""

import torch

MARK = -7

_library = torch.library.Library("sgl_kernel", "FRAGMENT")


def _define(schema, output_index):
    name = _library.define(f"{schema} -> ()")

    def kernel(*arguments):
        arguments[output_index].fill_(MARK)

    _library.impl(name, kernel, "CPU")


_define("fast_topk(Tensor score, Tensor indices, Tensor lengths, Tensor? row_starts)", 1)
_define(
    "fast_topk_transform_fused(Tensor score, Tensor lengths, Tensor dst_page_table, "
    "Tensor src_page_table, Tensor cu_seqlens_q, Tensor? row_starts)",
    2,
)
_define(
    "fast_topk_transform_ragged_fused(Tensor score, Tensor lengths, Tensor topk_indices_ragged, "
    "Tensor topk_indices_offset, Tensor? row_starts)",
    2,
)
_define(
    "deepseek_v4_topk_transform_512(Tensor scores, Tensor seq_lens, Tensor page_table, "
    "Tensor! page_indices, int page_size, Tensor!? raw_indices)",
    3,
)
_define(
    "rotary_embedding(Tensor positions, Tensor! query, Tensor!? key, int head_size, "
    "Tensor cos_sin_cache, bool is_neox)",
    1,
)


def _marked(score, topk):
    return torch.full((len(score), topk), MARK, dtype=torch.int32)


def fast_topk_v2(score, lengths, topk, row_starts=None):
    return _marked(score, topk)


def fast_topk_transform_fused(
    score, lengths, page_table_size_1, cu_seqlens_q, topk, row_starts=None
):
    return _marked(score, topk)


def fast_topk_transform_ragged_fused(score, lengths, topk_indices_offset, topk, row_starts=None):
    return _marked(score, topk)


def rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox=True):
    query.fill_(MARK)
