"""Generates with Transformers' `glm_moe_dsa`, its indexer replaced by `dsa_kernels.indexer_topk`.

    pip install "transformers>=5.27"
    python examples/transformers_glm_dsa.py

The model is small and its weights are random, so nothing is downloaded.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import GlmMoeDsaConfig, GlmMoeDsaForCausalLM
from transformers.models.glm_moe_dsa.modeling_glm_moe_dsa import (
    GlmMoeDsaIndexer,
    apply_rotary_pos_emb_interleave,
)

import dsa_kernels

K = 64
PROMPT_TOKENS = 300  # Well above K, so that the indexer has keys to drop.
NEW_TOKENS = 24
PAGE_KEYS, HEAD_SIZE = 64, 128
# Transformers scores in fp32. Rounding to FP8, as servers do, changes a few winners.
LEAST_AGREEMENT = 0.95


def quantise(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """FP8 vectors, and the scale of each."""
    scales = vectors.float().abs().amax(-1).clamp(min=1e-4) / torch.finfo(torch.float8_e4m3fn).max
    return (vectors / scales[..., None]).to(torch.float8_e4m3fn), scales


class PagedIndexer:
    """An indexer's forward pass over a paged FP8 cache, for prompts of one length."""

    def __init__(self, indexer: Any, requests: int, most_tokens: int) -> None:
        self.indexer, device = indexer, indexer.wk.weight.device
        pages = requests * -(-most_tokens // PAGE_KEYS)
        self.page_table = torch.arange(pages, dtype=torch.int32, device=device).view(requests, -1)
        self.cache = torch.zeros(
            pages, PAGE_KEYS * (HEAD_SIZE + 4), dtype=torch.uint8, device=device
        )

    def store(self, keys: Tensor, positions: Tensor) -> None:
        """A page holds its 64 keys, and then their scales."""
        fp8, scales = quantise(keys)
        place = self.page_table.gather(1, positions // PAGE_KEYS), positions % PAGE_KEYS
        key_bytes = PAGE_KEYS * HEAD_SIZE
        self.cache[:, :key_bytes].view(-1, PAGE_KEYS, HEAD_SIZE)[place] = fp8.view(torch.uint8)
        self.cache[:, key_bytes:].view(torch.float32)[place] = scales

    def __call__(
        self,
        hidden_states: Tensor,
        q_resid: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        attention_mask: Tensor,
        **_: Any,
    ) -> Tensor:
        indexer, (requests, tokens) = self.indexer, hidden_states.shape[:2]
        q = indexer.wq_b(q_resid).view(requests, tokens, -1, HEAD_SIZE)
        keys = indexer.k_norm(indexer.wk(hidden_states))[:, :, None]
        rotated = (..., slice(indexer.qk_rope_head_dim))
        q[rotated], keys[rotated] = apply_rotary_pos_emb_interleave(
            q[rotated], keys[rotated], *position_embeddings, unsqueeze_dim=2
        )
        # The mask holds a running count of tokens, which without padding is each query's length.
        lengths = attention_mask[:, -tokens:].long()
        self.store(keys[:, :, 0], lengths - 1)

        # The model's constant factors are left out, since they change no winner.
        q, q_scales = quantise(q.flatten(0, 1))
        winners = dsa_kernels.indexer_topk(
            q,
            indexer.weights_proj(hidden_states).flatten(0, 1) * q_scales,
            self.cache,
            self.page_table,
            lengths.flatten(),
            indexer.index_topk,
            cu_seqlens_q=torch.arange(requests + 1, device=q.device) * tokens,
        )
        return winners.view(requests, tokens, -1)


def use_dsa_kernels(model: torch.nn.Module, requests: int = 2) -> None:
    for module in model.modules():
        if isinstance(module, GlmMoeDsaIndexer):
            module.forward = PagedIndexer(module, requests, PROMPT_TOKENS + NEW_TOKENS)


def small_model(device: str) -> Any:
    torch.manual_seed(0)
    config = GlmMoeDsaConfig(
        vocab_size=512,
        hidden_size=64,
        intermediate_size=128,
        moe_intermediate_size=32,
        num_hidden_layers=2,
        first_k_dense_replace=1,
        num_attention_heads=4,
        num_key_value_heads=4,
        n_routed_experts=4,
        num_experts_per_tok=2,
        kv_lora_rank=32,
        q_lora_rank=32,
        qk_rope_head_dim=16,
        qk_nope_head_dim=16,
        v_head_dim=16,
        index_topk=K,
        index_head_dim=HEAD_SIZE,
        index_n_heads=32,
        initializer_range=0.2,  # Large enough for the tokens to depend on the keys chosen.
        eos_token_id=None,
        experts_implementation="eager",  # It takes fp32 on any device.
    )
    return GlmMoeDsaForCausalLM(config).to(device).eval()


def generate(model: Any) -> Tensor:
    seeded = torch.Generator().manual_seed(1)
    prompts = torch.randint(model.config.vocab_size, (2, PROMPT_TOKENS), generator=seeded)
    prompts = prompts.to(model.device)
    tokens: Tensor = model.generate(
        prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=NEW_TOKENS, do_sample=False
    )
    return tokens[:, PROMPT_TOKENS:]


def generate_and_watch(model: Any) -> tuple[Tensor, Tensor]:
    """Also returns the keys that the first layer chose for each prompt token that had a choice."""
    chosen = []
    indexer = model.model.layers[0].self_attn.indexer
    with indexer.register_forward_hook(lambda _, __, winners: chosen.append(winners)):
        return generate(model), chosen[0][:, K:]


def agreement(winners: Tensor, others: Tensor) -> float:
    return float((winners[..., None] == others[..., None, :]).any(-1).float().mean())


def main(device: str) -> None:
    model = small_model(device)
    _, theirs = generate_and_watch(model)
    use_dsa_kernels(model)
    tokens, ours = generate_and_watch(model)
    print("Generated", tokens[0].tolist())
    print(f"{agreement(theirs, ours):.1%} of the keys chosen are those of Transformers' indexer.")
    if agreement(theirs, ours) < LEAST_AGREEMENT:
        raise SystemExit("That is too few.")


if __name__ == "__main__":
    main("cpu" if dsa_kernels.why_unsupported("indexer", "cuda") else "cuda")
