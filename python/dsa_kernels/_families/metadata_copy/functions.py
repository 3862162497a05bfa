"""Copies a step's attention metadata into the buffers that captured graphs read."""

from collections.abc import Mapping, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from dsa_kernels import _runtime
from dsa_kernels._runtime.arguments import restate
from dsa_kernels._runtime.errors import UnsupportedError, wrong_type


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


def _require_metadata(name: str, value: object) -> None:
    if not isinstance(value, (tuple, list)) or len(value) != len(Metadata._fields):
        raise wrong_type(name, "a Metadata", value)


def _listed(destinations: Sequence[Metadata]) -> list[Metadata]:
    if isinstance(destinations, Metadata) or not hasattr(destinations, "__iter__"):
        raise wrong_type("destinations", "a list of Metadata", destinations)
    destinations = [*destinations]
    for index, destination in enumerate(destinations):
        if type(destination) is not Metadata:
            _require_metadata(f"destinations[{index}]", destination)
    return destinations


def copy_fields(
    source: Sequence[Tensor | None],
    destinations: Sequence[Sequence[Tensor | None]],
    *options: Any,
    names: Mapping[str, str] | None = None,
) -> None:
    """Calls the op, whose `options` follow its destinations. Fields are in `Metadata`'s order."""
    is_present = [tensor is not None for tensor in source]
    tensors = [*compress(chain(*destinations), is_present * len(destinations))]
    try:
        _runtime.call("copy_metadata", *source, tensors, *options, names=names)
    except UnsupportedError:
        # A list with a None in it never reaches the op, and torch does not say where that is.
        present = [*compress(Metadata._fields, is_present)]
        for index, tensor in enumerate(tensors):
            if tensor is None:
                field = present[index % len(present)]
                missing = f"destinations[{index // len(present)}].{field}"
                error = UnsupportedError(
                    f"dsa_kernels: {missing} must be given when source.{field} is"
                )
                restate(error, names or {}, {})
                raise error from None
        raise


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
    _require_metadata("source", source)
    copy_fields(source, _listed(destinations), live_lengths, page_size)


class BoundMetadataCopy(Protocol):
    def __call__(
        self, source: Metadata, *, live_lengths: Tensor | None = None, page_size: int = 1
    ) -> None: ...


def bind_metadata_copy(destinations: Sequence[Metadata]) -> BoundMetadataCopy:
    """Returns `copy_metadata` with its destinations fixed and kept alive.

    It writes the elements that each destination has now, wherever their storage later moves.
    """
    # Aliases of our own keep their shapes, and the storage alive, if the caller's are reassigned.
    aliases = [
        [tensor.detach() if isinstance(tensor, Tensor) else tensor for tensor in destination]
        for destination in _listed(destinations)
    ]

    def copy(source: Metadata, *, live_lengths: Tensor | None = None, page_size: int = 1) -> None:
        _require_metadata("source", source)
        copy_fields(source, aliases, live_lengths, page_size)

    return copy
