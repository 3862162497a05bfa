"""Copies a step's attention metadata into the buffers that captured graphs read."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from dsa_kernels import _check, _native
from dsa_kernels._errors import wrong_type


class Metadata(NamedTuple):
    """The int32 tensors of one attention backend. A field that the source lacks is not copied."""

    cache_seqlens: Tensor
    cu_seqlens_k: Tensor
    page_table: Tensor
    dsa_cache_seqlens: Tensor
    dsa_cu_seqlens_k: Tensor
    seqlens_expanded: Tensor | None = None
    real_page_table: Tensor | None = None
    flashmla_num_splits: Tensor | None = None
    flashmla_metadata: Tensor | None = None


_Fields = list[tuple[Tensor, ...]]
_FIELD_COUNT = len(Metadata._fields)
_REQUIRED_COUNT = _FIELD_COUNT - len(Metadata._field_defaults)


def _is_metadata(value: object) -> bool:
    return isinstance(value, (tuple, list)) and len(value) == _FIELD_COUNT


def _by_field(destinations: Sequence[Metadata]) -> _Fields:
    """The op takes one list for each field, with the destinations that have it."""
    if isinstance(destinations, Metadata) or not hasattr(destinations, "__iter__"):
        raise wrong_type("destinations", "a list of Metadata", destinations)
    destinations = [*destinations]
    for index, destination in enumerate(destinations):
        if not _is_metadata(destination):
            raise wrong_type(f"destinations[{index}]", "a Metadata", destination)
    fields = [*zip(*destinations, strict=True)] or [()] * _FIELD_COUNT
    for index in range(_REQUIRED_COUNT, _FIELD_COUNT):
        fields[index] = tuple([tensor for tensor in fields[index] if tensor is not None])
    return fields


def _require_live_lengths_fit(source: Metadata, live_lengths: Tensor, page_size: int) -> None:
    """Passes over what the op is about to refuse."""
    source = Metadata(*source)
    for name, tokens_per_column in (("page_table", 1), ("real_page_table", page_size)):
        table = getattr(source, name)
        if isinstance(table, Tensor) and table.dim() == 2 and tokens_per_column >= 1:
            tokens = table.shape[1] * tokens_per_column
            holds = (live_lengths >= 0) & (live_lengths.long() <= tokens)
            expected = f"from 0 to the {tokens} tokens that source.{name} covers"
            _check.require(holds, "live_lengths", live_lengths, expected)


def _copy(source: Metadata, fields: _Fields, live_lengths: Tensor | None, page_size: int) -> None:
    if not _is_metadata(source):
        raise wrong_type("source", "a Metadata", source)
    if _check.ENABLED and isinstance(live_lengths, Tensor):
        _require_live_lengths_fit(source, live_lengths, page_size)
    _native.call("copy_metadata", *source, *fields, live_lengths, page_size)


def copy_metadata(
    source: Metadata,
    destinations: Sequence[Metadata],
    *,
    live_lengths: Tensor | None = None,
    page_size: int = 1,
) -> None:
    """Copies `source` into the front of each destination, but for element 0 of the `cu_` fields.

    With `live_lengths`, row r of `page_table` stops after `live_lengths[r]` columns, and row r of
    `real_page_table` after the pages of `page_size` tokens that hold as many.
    """
    _copy(source, _by_field(destinations), live_lengths, page_size)


class BoundMetadataCopy(Protocol):
    def __call__(
        self, source: Metadata, *, live_lengths: Tensor | None = None, page_size: int = 1
    ) -> None: ...


def bind_metadata_copy(destinations: Sequence[Metadata]) -> BoundMetadataCopy:
    """Returns `copy_metadata` with its destinations fixed and kept alive.

    It writes the elements that each destination has now, wherever their storage later moves.
    """
    # Aliases of our own keep their shapes, and the storage alive, if the caller's are reassigned.
    fields = [tuple(map(Tensor.detach, field)) for field in _by_field(destinations)]

    def copy(source: Metadata, *, live_lengths: Tensor | None = None, page_size: int = 1) -> None:
        _copy(source, fields, live_lengths, page_size)

    return copy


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
    _native.call(
        "fused_metadata_copy_cuda",
        cache_seqlens_src,
        cu_seqlens_k_src,
        page_indices_src,
        dsa_cache_seqlens_src,
        seqlens_expanded_src,
        dsa_cu_seqlens_k_src,
        real_page_table_src,
        flashmla_num_splits_src,
        flashmla_metadata_src,
        cache_seqlens_dst,
        cu_seqlens_k_dst,
        page_table_1_dst,
        dsa_cache_seqlens_dst,
        seqlens_expanded_dst,
        dsa_cu_seqlens_k_dst,
        real_page_table_dst,
        flashmla_num_splits_dst,
        flashmla_metadata_dst,
        forward_mode,
        bs,
        max_len,
        max_seqlen_k,
        seqlens_expanded_size,
    )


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
    _native.call(
        "fused_metadata_copy_multi_cuda",
        cache_seqlens_src,
        cu_seqlens_k_src,
        page_indices_src,
        dsa_cache_seqlens_src,
        dsa_cu_seqlens_k_src,
        real_page_table_src,
        flashmla_num_splits_src,
        flashmla_metadata_src,
        cache_seqlens_dst0,
        cu_seqlens_k_dst0,
        page_table_1_dst0,
        dsa_cache_seqlens_dst0,
        dsa_cu_seqlens_k_dst0,
        real_page_table_dst0,
        flashmla_num_splits_dst0,
        flashmla_metadata_dst0,
        cache_seqlens_dst1,
        cu_seqlens_k_dst1,
        page_table_1_dst1,
        dsa_cache_seqlens_dst1,
        dsa_cu_seqlens_k_dst1,
        real_page_table_dst1,
        flashmla_num_splits_dst1,
        flashmla_metadata_dst1,
        cache_seqlens_dst2,
        cu_seqlens_k_dst2,
        page_table_1_dst2,
        dsa_cache_seqlens_dst2,
        dsa_cu_seqlens_k_dst2,
        real_page_table_dst2,
        flashmla_num_splits_dst2,
        flashmla_metadata_dst2,
        bs,
        max_len,
        seqlens_expanded_size,
    )
