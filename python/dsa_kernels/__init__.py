"""Exact, ahead-of-time compiled kernels for sparse-attention serving."""

from importlib import metadata as _metadata

from dsa_kernels import _runtime, reference
from dsa_kernels._families import why_unsupported
from dsa_kernels._families.attention.functions import sparse_attention
from dsa_kernels._families.indexer.functions import indexer_scores, indexer_topk
from dsa_kernels._families.metadata_copy.functions import (
    Metadata,
    bind_metadata_copy,
    copy_metadata,
)
from dsa_kernels._families.quantize.functions import (
    quantize_indexer_queries,
    store_attention_keys,
    store_indexer_keys,
)
from dsa_kernels._families.rotary.functions import (
    FusedSetKVBufferArg,
    apply_rope_with_cos_sin_cache_inplace,
    rotary_embedding,
)
from dsa_kernels._families.topk.functions import topk
from dsa_kernels._runtime import tracing as _tracing
from dsa_kernels._runtime.errors import BadValueError, UnsupportedError
from dsa_kernels._runtime.faults import synchronize, wrong_value_counts
from dsa_kernels.integrations.counts import call_counts
from dsa_kernels.integrations.sglang import namespace as _namespace
from dsa_kernels.integrations.sglang.metadata_copy import (
    fused_metadata_copy_cuda,
    fused_metadata_copy_multi_cuda,
)
from dsa_kernels.integrations.sglang.namespace import install
from dsa_kernels.integrations.sglang.topk import (
    deepseek_v4_topk_transform_512,
    fast_topk,
    fast_topk_transform_fused,
    fast_topk_transform_ragged_fused,
    fast_topk_v2,
    topk_transform_packed_v2,
    topk_transform_paged,
    topk_transform_paged_v2,
    topk_transform_ragged_v2,
)

# A checkout that was only built in place has no distribution.
__version__: str = next((each.version for each in _metadata.distributions(name="dsa-kernels")), "0")

__all__ = [
    "BadValueError",
    "FusedSetKVBufferArg",
    "Metadata",
    "UnsupportedError",
    "apply_rope_with_cos_sin_cache_inplace",
    "bind_metadata_copy",
    "call_counts",
    "copy_metadata",
    "deepseek_v4_topk_transform_512",
    "fast_topk",
    "fast_topk_transform_fused",
    "fast_topk_transform_ragged_fused",
    "fast_topk_v2",
    "fused_metadata_copy_cuda",
    "fused_metadata_copy_multi_cuda",
    "indexer_scores",
    "indexer_topk",
    "install",
    "quantize_indexer_queries",
    "reference",
    "rotary_embedding",
    "sparse_attention",
    "store_attention_keys",
    "store_indexer_keys",
    "synchronize",
    "topk",
    "topk_transform_packed_v2",
    "topk_transform_paged",
    "topk_transform_paged_v2",
    "topk_transform_ragged_v2",
    "why_unsupported",
    "wrong_value_counts",
]

_tracing.register("dsa_kernels", _runtime.library.op_names)
_namespace.take_over()
