"""What every kernel must compute, in plain PyTorch. Slow, short, and exact."""

from dsa_kernels.reference._attention import (
    pack_attention_cache,
    sparse_attention,
    unpack_attention_cache,
)
from dsa_kernels.reference._indexer import (
    indexer_scores,
    indexer_select,
    indexer_topk,
    pack_indexer_cache,
)
from dsa_kernels.reference._metadata_copy import copy_metadata
from dsa_kernels.reference._quantize import (
    quantize_indexer_queries,
    store_attention_keys,
    store_indexer_keys,
)
from dsa_kernels.reference._rotary import rotate, store
from dsa_kernels.reference._topk import paged_topk, ragged_topk, row_to_batch, topk

__all__ = [
    "copy_metadata",
    "indexer_scores",
    "indexer_select",
    "indexer_topk",
    "pack_attention_cache",
    "pack_indexer_cache",
    "paged_topk",
    "quantize_indexer_queries",
    "ragged_topk",
    "rotate",
    "row_to_batch",
    "sparse_attention",
    "store",
    "store_attention_keys",
    "store_indexer_keys",
    "topk",
    "unpack_attention_cache",
]
