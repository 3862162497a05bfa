"""Routes the quantising of DeepSeek-V3.2's indexer queries, and the store of its keys, to ours.

SGLang first applies the Hadamard transform to each in a launch of its own. Ours do that as they
quantise, so we skip that step, and an indexer is ours for all three methods or for none.
"""

import functools
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dsa_kernels._families.quantize.functions import quantize_indexer_queries, store_indexer_keys
from dsa_kernels._families.quantize.record import QUANTIZE
from dsa_kernels.integrations.hook import Function
from dsa_kernels.integrations.private_hook import past_handing_back, replace_methods, require_none
from dsa_kernels.integrations.route import Hooked
from dsa_kernels.integrations.sglang.releases.adapter import INDEXER_MODULE, POOL_MODULE, is_exactly
from dsa_kernels.integrations.source import Source


def _obstacles(indexer: Any) -> Iterator[str]:
    sglang = sys.modules[INDEXER_MODULE]
    if not is_exactly(indexer, INDEXER_MODULE, "Indexer"):
        yield f"the indexer is a {type(indexer).__name__}"
    if not sglang._is_cuda or indexer.use_dsa_indexer_fusion or indexer.skip_rope:
        yield "SGLang fuses these steps with others"
    if not indexer.apply_hadamard or (indexer.head_dim, indexer.block_size) != (128, 128):
        yield "the indexer has no Hadamard transform of 128 elements"
    if not is_exactly(pool := sglang.get_token_to_kv_pool(), POOL_MODULE, "DSATokenToKVPool"):
        yield f"the cache is a {type(pool).__name__}"
    if indexer.dsa_enable_prefill_cp or sglang.dsa_shards_index_k():
        yield "context parallelism is on"


@functools.cache
def _one(device: torch.device) -> Tensor:
    """A warm-up makes it, before any capture. The copy waits, so any stream may read it."""
    return torch.tensor(1.0, dtype=torch.float32, device=device)


# These have the parameters of SGLang's methods that matter to us.


def _leave_untransformed(self: Any, x: Tensor) -> Tensor:
    require_none(_obstacles(self))
    return x


def _quantize(self: Any, query: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    """Returns the scales as the products of weights of 1."""
    require_none(_obstacles(self))
    ones = _one(query.device).expand(query.shape[:2])
    with past_handing_back(QUANTIZE.switch):
        q, scales = quantize_indexer_queries(
            query, ones, hadamard=True, power_of_two=self.scale_fmt is not None
        )
    return q, scales.unsqueeze(-1)


def _store(
    self: Any, pool: Any, layer_id: int, key: Tensor, out_cache_loc: Tensor, **_: Any
) -> None:
    """SGLang does not round a key's scale, whatever the checkpoint's format."""
    require_none(_obstacles(self))
    with past_handing_back(QUANTIZE.switch):
        cache = pool.get_index_k_with_scale_buffer(layer_id=layer_id)
        store_indexer_keys(key, cache, out_cache_loc, hadamard=True)


def hook(_: Source) -> Hooked:
    methods: dict[str, Function] = {
        "_maybe_rotate": _leave_untransformed,
        "_quantize_query": _quantize,
        "_write_index_k_cache": _store,
    }
    return replace_methods(f"{INDEXER_MODULE}.Indexer", "stores", methods)
