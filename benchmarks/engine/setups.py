"""The models that an engine is started with, the cases that each runs, and the arms for a case."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SERVERS = {"sglang": "SGLang", "vllm": "vLLM"}
BATCHES = (1, 16)

# The published layer dimensions, with dense layers only and a small vocabulary. The experts are
# those of the draft model, and are narrow.
_BOTH = {
    "num_hidden_layers": 3,
    "first_k_dense_replace": 3,
    "num_nextn_predict_layers": 1,
    "vocab_size": 4096,
    "torch_dtype": "bfloat16",
    "hidden_act": "silu",
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "index_head_dim": 128,
    "index_topk": 2048,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "n_group": 8,
    "topk_group": 4,
    "moe_intermediate_size": 128,
    "moe_layer_freq": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "tie_word_embeddings": False,
    "attention_bias": False,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
_DEEPSEEK = _BOTH | {
    "architectures": ["DeepseekV32ForCausalLM"],
    "model_type": "deepseek_v32",
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
    "index_n_heads": 64,
    "max_position_embeddings": 163840,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000,
    "rope_scaling": {
        "type": "yarn",
        "factor": 40,
        "beta_fast": 32,
        "beta_slow": 1,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "original_max_position_embeddings": 4096,
    },
}
_GLM = _BOTH | {
    "architectures": ["GlmMoeDsaForCausalLM"],
    "model_type": "glm_moe_dsa",
    "hidden_size": 6144,
    "intermediate_size": 12288,
    "num_attention_heads": 64,
    "num_key_value_heads": 64,
    "q_lora_rank": 2048,
    "qk_nope_head_dim": 192,
    "qk_head_dim": 256,
    "v_head_dim": 256,
    "index_n_heads": 32,
    "max_position_embeddings": 202752,
    "rms_norm_eps": 1e-5,
    "rope_interleave": True,
    "indexer_rope_interleave": True,
    "rope_parameters": {"rope_theta": 1000000, "rope_type": "default"},
}
# One GPU's share of eight. The indexer is not divided.
_RANK = _DEEPSEEK | {
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "intermediate_size": 18432 // 8,
}


@dataclass(frozen=True)
class Setup:
    name: str
    title: str
    cases: tuple[str, ...]
    config: dict[str, Any] | Path  # Of a model with random weights, or the folder of a real one.
    drafts: int = 0  # The steps of its drafter.
    # SGLang then gathers the keys for attention, and takes the ragged top-k in place of the paged.
    has_ragged_prefill: bool = False
    engine_arguments: dict[str, Any] = field(default_factory=dict)


_SETUPS = [
    Setup("rank", "one rank of DeepSeek-V3.2", ("repeat", "prefill", "decode", "audit"), _RANK),
    Setup(
        "spec",
        "one rank with 3 drafts",
        ("repeat", "prefill", "decode", "audit"),
        _RANK | {"first_k_dense_replace": 4},  # In vLLM the drafter's layer is then dense too.
        drafts=3,
    ),
    Setup("glm", "GLM-5", ("repeat", "prefill", "extend", "decode"), _GLM, has_ragged_prefill=True),
    Setup("v32", "DeepSeek-V3.2", ("repeat", "prefill", "extend", "decode"), _DEEPSEEK),
    # With 3 layers, a decode step waits for the host. With 16 it waits for the GPU, as in service.
    Setup(
        "deep",
        "DeepSeek-V3.2 with 16 layers",
        ("decode",),
        _DEEPSEEK | {"num_hidden_layers": 16, "first_k_dense_replace": 16},
    ),
    Setup("eagle", "DeepSeek-V3.2 with 5 drafts", ("repeat", "decode"), _DEEPSEEK, drafts=5),
]
SETUPS = {setup.name: setup for setup in _SETUPS}


@dataclass(frozen=True)
class Variant:
    """What one engine of a setup differs in."""

    name: str
    has_plugin: bool = True
    is_audited: bool = False
    is_deterministic: bool = False
    chunk: int = 8192  # The tokens of a prefill's step.


_TIMED = (Variant("on"), Variant("off", has_plugin=False))
VARIANTS = {
    **dict.fromkeys(("repeat", "prefill", "extend", "decode"), _TIMED),
    "audit": (Variant("audit", is_audited=True),),
    "invariance": (
        Variant("deterministic", is_deterministic=True),
        Variant("deterministic-3072", is_deterministic=True, chunk=3072),
    ),
}


@dataclass(frozen=True)
class Start:
    """All that an engine is started from."""

    server: str
    setup: Setup
    variant: Variant
    context: int
    folder: Path  # For its log and its reports.

    @property
    def is_random(self) -> bool:
        return not isinstance(self.setup.config, Path)

    @property
    def model(self) -> Path:
        return self.setup.config if isinstance(self.setup.config, Path) else self.folder

    @property
    def longest_request(self) -> int:
        return self.context + 4096

    @property
    def cached_tokens(self) -> int:
        return self.context + 65536
