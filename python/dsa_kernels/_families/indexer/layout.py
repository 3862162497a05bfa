"""The sizes of the indexer's cache, whose layouts are in csrc/cache/indexer_layout.h."""

from torch import Tensor

HEAD_SIZE = 128
BYTES_PER_KEY = HEAD_SIZE + 4  # With its scale.
PAGE_KEYS = 64  # Of the usual page.


def page_keys_of(cache: Tensor) -> int:
    """Any number will do for a shape that the ops refuse."""
    return 0 if cache.dim() < 2 else cache.shape[1] // (BYTES_PER_KEY if cache.dim() == 2 else 1)
