"""Generates with Transformers' `glm_moe_dsa`, its indexer selecting with `dsa_kernels.topk`.

    pip install transformers
    python examples/transformers_glm_dsa.py

The model is small and its weights are random, so nothing is downloaded.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers import GlmMoeDsaConfig, GlmMoeDsaForCausalLM
from transformers.models.glm_moe_dsa.modeling_glm_moe_dsa import GlmMoeDsaIndexer

import dsa_kernels

K = 64
PROMPT_TOKENS = 300  # Well above K, so that the indexer has keys to drop.
NEW_TOKENS = 24


class SelectWithDsaKernels(TorchFunctionMode):
    """Answers the indexer's closing `scores.topk(k, dim=-1)`, and leaves the rest to torch."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not Tensor.topk:
            return func(*args, **(kwargs or {}))
        scores, k = args  # [batch, queries, keys], with masked keys at the lowest value.
        indices = dsa_kernels.topk(scores.flatten(0, -2), k).view(*scores.shape[:-1], k)
        return torch.return_types.topk((scores.gather(-1, indices.long()), indices))


def use_dsa_kernels(model: torch.nn.Module) -> None:
    """Changes only the indexers. The expert router keeps torch's top-k."""

    def selecting_with_ours(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def wrapper(*args: Any, **kwargs: Any) -> Tensor:
            with SelectWithDsaKernels():
                return forward(*args, **kwargs)

        return wrapper

    for module in model.modules():
        if isinstance(module, GlmMoeDsaIndexer):
            module.forward = selecting_with_ours(module.forward)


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
        index_head_dim=32,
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


def main() -> None:
    model = small_model("cuda" if torch.cuda.is_available() else "cpu")
    before = generate(model)
    use_dsa_kernels(model)
    after = generate(model)
    print("torch.topk:      ", before[0].tolist())
    print("dsa_kernels.topk:", after[0].tolist())
    if not torch.equal(before, after):
        raise SystemExit("The tokens differ.")
    print("The tokens are the same.")


if __name__ == "__main__":
    main()
