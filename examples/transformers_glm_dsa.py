"""Generates with Transformers' `glm_moe_dsa`, each of its sparse layers run by dsa-kernels.

    pip install "transformers>=5.27"
    python examples/transformers_glm_dsa.py

The model is small and its weights are random, so nothing is downloaded.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import GlmMoeDsaConfig, GlmMoeDsaForCausalLM
from transformers.models.glm_moe_dsa.modeling_glm_moe_dsa import (
    GlmMoeDsaAttention,
    apply_rotary_pos_emb_interleave,
)

import dsa_kernels

K = 64
PROMPT_TOKENS = 300  # Well above K, so that the indexer has keys to drop.
NEW_TOKENS = 24
PAGE_KEYS, INDEXER_SIZE, LATENT_SIZE, ROPE_SIZE = 64, 128, 512, 64
# Transformers works in fp32. Rounding to FP8, as servers do, changes a few winners, and each
# element of a key by up to 6%.
LEAST_AGREEMENT = 0.95
MOST_ERROR = 0.1

Angles = tuple[Tensor, Tensor]


def rotate(q: Tensor, keys: Tensor, part: slice, angles: Angles) -> None:
    """In place, on queries `[requests, tokens, heads, size]` and keys without heads."""
    q[..., part], keys[:, :, None, part] = apply_rotary_pos_emb_interleave(
        q[..., part], keys[:, :, None, part], *angles, unsqueeze_dim=2
    )


class SparseLayer:
    """An attention layer's forward pass over two paged FP8 caches, for prompts of one length."""

    def __init__(self, attention: Any, requests: int, most_tokens: int) -> None:
        self.attention, device = attention, attention.o_proj.weight.device
        pages = requests * -(-most_tokens // PAGE_KEYS)
        self.page_table = torch.arange(pages, dtype=torch.int32, device=device).view(requests, -1)
        # One slot serves both caches.
        self.indexer_cache = torch.zeros(pages, 8448, dtype=torch.uint8, device=device)
        self.cache = torch.zeros(pages * PAGE_KEYS, 656, dtype=torch.uint8, device=device)

    def select(
        self, hidden: Tensor, low_rank_q: Tensor, angles: Angles, lengths: Tensor, slots: Tensor
    ) -> Tensor:
        """Stores the indexer's new keys, and returns the slots that each token attends to."""
        indexer, (requests, tokens) = self.attention.indexer, lengths.shape
        q = indexer.wq_b(low_rank_q).view(requests, tokens, -1, INDEXER_SIZE)
        keys = indexer.k_norm(indexer.wk(hidden))
        rotate(q, keys, slice(ROPE_SIZE), angles)
        dsa_kernels.store_indexer_keys(keys.flatten(0, 1), self.indexer_cache, slots)

        # The model's constant factors are left out, since they change no winner.
        weights = indexer.weights_proj(hidden)
        return dsa_kernels.indexer_topk(
            *dsa_kernels.quantize_indexer_queries(q.flatten(0, 1), weights.flatten(0, 1)),
            self.indexer_cache,
            self.page_table,
            lengths.flatten(),
            indexer.index_topk,
            cu_seqlens_q=torch.arange(requests + 1, device=q.device) * tokens,
            slots=True,
        )

    def attend(
        self, hidden: Tensor, low_rank_q: Tensor, angles: Angles, winners: Tensor, slots: Tensor
    ) -> Tensor:
        """Stores the new keys, and attends to the winners."""
        attention, (requests, tokens) = self.attention, hidden.shape[:2]
        q = attention.q_b_proj(low_rank_q).view(requests, tokens, attention.num_heads, -1)
        keys = attention.kv_a_proj_with_mqa(hidden)
        keys[..., :LATENT_SIZE] = attention.kv_a_layernorm(keys[..., :LATENT_SIZE])
        rotate(q, keys, slice(-ROPE_SIZE, None), angles)
        dsa_kernels.store_attention_keys(keys.flatten(0, 1), self.cache, slots)

        # The model projects each latent vector to every head's key and value. Applying those
        # projections to the queries and to the output instead lets all heads share the cache.
        to_keys, to_values = attention.kv_b_proj.weight.view(
            attention.num_heads, -1, LATENT_SIZE
        ).split([attention.qk_nope_head_dim, attention.v_head_dim], dim=1)
        q = q.flatten(0, 1)
        latent_out = dsa_kernels.sparse_attention(
            torch.einsum("thk,hkl->thl", q[..., :-ROPE_SIZE], to_keys).bfloat16(),
            self.cache,
            winners,
            attention.scaling,
            q_rope=q[..., -ROPE_SIZE:].bfloat16(),
        )
        values = torch.einsum("thl,hvl->thv", latent_out.to(hidden.dtype), to_values)
        out: Tensor = attention.o_proj(values.reshape(requests, tokens, -1))
        return out

    def __call__(
        self,
        hidden_states: Tensor,
        position_embeddings: Angles,
        attention_mask: Tensor,
        prev_topk_indices: Tensor,
        **_: Any,
    ) -> tuple[Tensor, None, Tensor]:
        attention = self.attention
        # The mask holds a running count of tokens, which without padding is each query's length.
        lengths = attention_mask[:, -hidden_states.shape[1] :].long()
        pages = self.page_table.gather(1, (lengths - 1) // PAGE_KEYS)
        slots = (pages * PAGE_KEYS + (lengths - 1) % PAGE_KEYS).flatten()

        low_rank_q = attention.q_a_layernorm(attention.q_a_proj(hidden_states))
        inputs = hidden_states, low_rank_q, position_embeddings
        # A layer without an indexer attends to the winners of the layer before it.
        winners = self.select(*inputs, lengths, slots) if attention.indexer else prev_topk_indices
        return self.attend(*inputs, winners, slots), None, winners


def use_dsa_kernels(model: torch.nn.Module, requests: int = 2) -> None:
    for module in model.modules():
        if isinstance(module, GlmMoeDsaAttention):
            module.forward = SparseLayer(module, requests, PROMPT_TOKENS + NEW_TOKENS)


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
        kv_lora_rank=LATENT_SIZE,
        q_lora_rank=32,
        qk_rope_head_dim=ROPE_SIZE,
        qk_nope_head_dim=16,
        v_head_dim=16,
        index_topk=K,
        index_head_dim=INDEXER_SIZE,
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


def generate_and_watch(model: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Also returns the first layer's output for the first prompt, and the keys that it chose.

    That request's slots are its positions.
    """
    results = []
    attention = model.model.layers[0].self_attn
    with attention.register_forward_hook(lambda _, __, result: results.append(result)):
        tokens = generate(model)
    out, _, winners = results[0]
    return tokens, out[0], winners.view(-1, K)[:PROMPT_TOKENS]


def main(device: str) -> None:
    model = small_model(device)
    _, their_out, their_winners = generate_and_watch(model)
    use_dsa_kernels(model)
    tokens, out, winners = generate_and_watch(model)
    print("Generated", tokens[0].tolist())

    is_shared = (winners[..., None] == their_winners[:, None]).any(-1)
    agreement = float(is_shared[K:].float().mean())  # Among the tokens that had a choice.
    print(f"{agreement:.1%} of the keys chosen are those of Transformers' indexer.")
    if agreement < LEAST_AGREEMENT:
        raise SystemExit("That is too few.")

    same_keys = is_shared.all(-1)
    error = torch.dist(out[same_keys], their_out[same_keys]) / their_out[same_keys].norm()
    print(f"Where all are, the layer's output differs from Transformers' by {error:.1%}.")
    if not error <= MOST_ERROR:
        raise SystemExit("That is too much.")


if __name__ == "__main__":
    families = ("indexer", "attention")
    main("cpu" if any(dsa_kernels.why_unsupported(each, "cuda") for each in families) else "cuda")
