"""SGLang's metadata copy functions, under its names and parameters."""

from torch import Tensor

from dsa_kernels._families.metadata_copy.functions import Metadata, copy_fields
from dsa_kernels._runtime.errors import UnsupportedError


def _names(suffixes: list[str], **sizes: str) -> dict[str, str]:
    """SGLang's name for each argument of the op."""
    names = {"requests": "bs", **sizes}
    for field in Metadata._fields:
        is_table = field == "page_table"
        names[f"source.{field}"] = f"{'page_indices' if is_table else field}_src"
        for index, suffix in enumerate(suffixes):
            names[f"destinations[{index}].{field}"] = f"{field}{'_1' if is_table else ''}_{suffix}"
    return names


_IN_DECODE = _names(["dst"], table_columns="max_len")
_IN_VERIFY = _names(["dst"], table_columns="max_seqlen_k", queries="seqlens_expanded_size")
_IN_MULTI = _names(["dst0", "dst1", "dst2"], table_columns="max_len")


def _paired(num_splits: Tensor | None, metadata: Tensor | None) -> Tensor | None:
    """The first FlashMLA source decides whether the second is copied."""
    if num_splits is not None and metadata is None:
        raise UnsupportedError(
            "dsa_kernels: flashmla_metadata_src must be given when flashmla_num_splits_src is"
        )
    return None if num_splits is None else metadata


def fused_metadata_copy_cuda(
    cache_seqlens_src: Tensor,
    cu_seqlens_k_src: Tensor,
    page_indices_src: Tensor,
    dsa_cache_seqlens_src: Tensor,
    seqlens_expanded_src: Tensor | None,
    dsa_cu_seqlens_k_src: Tensor,
    real_page_table_src: Tensor | None,
    flashmla_num_splits_src: Tensor | None,
    flashmla_metadata_src: Tensor | None,
    cache_seqlens_dst: Tensor,
    cu_seqlens_k_dst: Tensor,
    page_table_1_dst: Tensor,
    dsa_cache_seqlens_dst: Tensor,
    seqlens_expanded_dst: Tensor | None,
    dsa_cu_seqlens_k_dst: Tensor,
    real_page_table_dst: Tensor | None,
    flashmla_num_splits_dst: Tensor | None,
    flashmla_metadata_dst: Tensor | None,
    forward_mode: int,
    bs: int,
    max_len: int,
    max_seqlen_k: int,
    seqlens_expanded_size: int,
) -> None:
    """SGLang's copy to one backend, in mode 0 (decode), 1 (verify) or 2 (draft extend)."""
    if forward_mode not in (0, 1, 2):
        raise UnsupportedError(
            "dsa_kernels: forward_mode must be 0 (decode), 1 (verify) or 2 (draft extend), "
            f"but is {forward_mode}"
        )
    is_decode = forward_mode == 0
    if not is_decode and seqlens_expanded_src is None:
        raise UnsupportedError(
            f"dsa_kernels: seqlens_expanded_src must be given when forward_mode is {forward_mode}"
        )
    source = (
        cache_seqlens_src,
        cu_seqlens_k_src,
        page_indices_src,
        dsa_cache_seqlens_src,
        dsa_cu_seqlens_k_src,
        None if is_decode else seqlens_expanded_src,
        real_page_table_src,
        flashmla_num_splits_src,
        _paired(flashmla_num_splits_src, flashmla_metadata_src),
    )
    destination = (
        cache_seqlens_dst,
        cu_seqlens_k_dst,
        page_table_1_dst,
        dsa_cache_seqlens_dst,
        dsa_cu_seqlens_k_dst,
        seqlens_expanded_dst,
        real_page_table_dst,
        flashmla_num_splits_dst,
        flashmla_metadata_dst,
    )
    sizes = (bs, bs, bs, max_len) if is_decode else (bs, seqlens_expanded_size, None, max_seqlen_k)
    names = _IN_DECODE if is_decode else _IN_VERIFY
    copy_fields(source, [destination], None, 1, *sizes, names=names)


def fused_metadata_copy_multi_cuda(
    cache_seqlens_src: Tensor,
    cu_seqlens_k_src: Tensor,
    page_indices_src: Tensor,
    dsa_cache_seqlens_src: Tensor,
    dsa_cu_seqlens_k_src: Tensor,
    real_page_table_src: Tensor | None,
    flashmla_num_splits_src: Tensor | None,
    flashmla_metadata_src: Tensor | None,
    cache_seqlens_dst0: Tensor,
    cu_seqlens_k_dst0: Tensor,
    page_table_1_dst0: Tensor,
    dsa_cache_seqlens_dst0: Tensor,
    dsa_cu_seqlens_k_dst0: Tensor,
    real_page_table_dst0: Tensor | None,
    flashmla_num_splits_dst0: Tensor | None,
    flashmla_metadata_dst0: Tensor | None,
    cache_seqlens_dst1: Tensor,
    cu_seqlens_k_dst1: Tensor,
    page_table_1_dst1: Tensor,
    dsa_cache_seqlens_dst1: Tensor,
    dsa_cu_seqlens_k_dst1: Tensor,
    real_page_table_dst1: Tensor | None,
    flashmla_num_splits_dst1: Tensor | None,
    flashmla_metadata_dst1: Tensor | None,
    cache_seqlens_dst2: Tensor,
    cu_seqlens_k_dst2: Tensor,
    page_table_1_dst2: Tensor,
    dsa_cache_seqlens_dst2: Tensor,
    dsa_cu_seqlens_k_dst2: Tensor,
    real_page_table_dst2: Tensor | None,
    flashmla_num_splits_dst2: Tensor | None,
    flashmla_metadata_dst2: Tensor | None,
    bs: int,
    max_len: int,
    seqlens_expanded_size: int,
) -> None:
    """SGLang's decode copy to three backends, which reads the source once."""
    source = (
        cache_seqlens_src,
        cu_seqlens_k_src,
        page_indices_src,
        dsa_cache_seqlens_src,
        dsa_cu_seqlens_k_src,
        None,
        real_page_table_src,
        flashmla_num_splits_src,
        _paired(flashmla_num_splits_src, flashmla_metadata_src),
    )
    destinations = [
        (
            cache_seqlens_dst0,
            cu_seqlens_k_dst0,
            page_table_1_dst0,
            dsa_cache_seqlens_dst0,
            dsa_cu_seqlens_k_dst0,
            None,
            real_page_table_dst0,
            flashmla_num_splits_dst0,
            flashmla_metadata_dst0,
        ),
        (
            cache_seqlens_dst1,
            cu_seqlens_k_dst1,
            page_table_1_dst1,
            dsa_cache_seqlens_dst1,
            dsa_cu_seqlens_k_dst1,
            None,
            real_page_table_dst1,
            flashmla_num_splits_dst1,
            flashmla_metadata_dst1,
        ),
        (
            cache_seqlens_dst2,
            cu_seqlens_k_dst2,
            page_table_1_dst2,
            dsa_cache_seqlens_dst2,
            dsa_cu_seqlens_k_dst2,
            None,
            real_page_table_dst2,
            flashmla_num_splits_dst2,
            flashmla_metadata_dst2,
        ),
    ]
    copy_fields(source, destinations, None, 1, bs, bs, bs, max_len, names=_IN_MULTI)
