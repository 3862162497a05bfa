"""The metadata copy, as one slice assignment for each field."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dsa_kernels._families.metadata_copy.functions import Metadata


def _copy_table(source: Tensor, destination: Tensor, live_columns: Tensor | None) -> None:
    rows, columns = source.shape
    front = destination[:rows, :columns]
    if live_columns is not None:
        is_live = torch.arange(columns, device=source.device) < live_columns[:, None]
        source = torch.where(is_live, source, front)
    front.copy_(source)


def copy_metadata(
    source: Metadata,
    destinations: Sequence[Metadata],
    *,
    live_lengths: Tensor | None = None,
    page_size: int = 1,
) -> None:
    """What `dsa_kernels.copy_metadata` does. Upstream's forms do it to a slice of the source."""
    requests, expanded = len(source.cache_seqlens), len(source.dsa_cache_seqlens)
    spans = {
        "cache_seqlens": slice(requests),
        "cu_seqlens_k": slice(1, requests + 1),
        "dsa_cache_seqlens": slice(expanded),
        "dsa_cu_seqlens_k": slice(1, expanded + 1),
        "seqlens_expanded": slice(expanded),
        "flashmla_num_splits": slice(expanded + 1),
    }
    live_pages = None if live_lengths is None else -(-live_lengths.long() // page_size)
    for destination in destinations:
        for name, values in source._asdict().items():
            if values is None:
                continue
            target = getattr(destination, name)
            if name == "page_table":
                _copy_table(values, target, live_lengths)
            elif name == "real_page_table":
                _copy_table(values[: len(source.page_table)], target, live_pages)
            elif name == "flashmla_metadata":
                flat = target.flatten().clone()
                flat[: values.numel()] = values.flatten()
                target.copy_(flat.view_as(target))
            else:
                target[spans[name]] = values[spans[name]]
