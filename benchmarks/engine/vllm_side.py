"""vLLM's engine as the cases need it."""

import os
from typing import Any

from benchmarks.engine.setups import BATCHES, Start

_BYTES_A_TOKEN = 800  # In a layer, of both caches.


def engine_arguments(start: Start) -> dict[str, Any]:
    drafts = start.setup.drafts
    arguments: dict[str, Any] = {
        "model": str(start.model),
        "skip_tokenizer_init": True,
        "max_model_len": start.longest_request,
        "max_num_batched_tokens": start.variant.chunk,
        "seed": 0,
        "worker_cls": f"{__package__}.vllm_worker.Worker",
    }
    if isinstance(config := start.setup.config, dict):
        layers = config["num_hidden_layers"] + bool(drafts)
        sizes = {batch * rows for batch in BATCHES for rows in (1, 1 + drafts)}
        arguments |= {
            "load_format": "dummy",
            "kv_cache_dtype": "fp8",
            "max_num_seqs": max(BATCHES),
            "compilation_config": {"cudagraph_capture_sizes": sorted(sizes)},
            # These leave room for the other arms.
            "gpu_memory_utilization": 0.02,
            "kv_cache_memory_bytes": start.cached_tokens * _BYTES_A_TOKEN * layers,
        }
    if drafts:
        arguments["speculative_config"] = {"method": "mtp", "num_speculative_tokens": drafts}
    return arguments | start.setup.engine_arguments


class Engine:
    def __init__(self, start: Start) -> None:
        if start.variant.is_deterministic:
            os.environ["VLLM_BATCH_INVARIANT"] = "1"
        import vllm

        self.engine, self.sampling = vllm.LLM(**engine_arguments(start)), vllm.SamplingParams

    def generate(self, prompts: list[list[int]], tokens: int, logprobs: bool) -> list[float]:
        sampling = self.sampling(
            temperature=0,
            max_tokens=tokens,
            ignore_eos=True,
            detokenize=False,
            logprobs=0 if logprobs else None,
        )
        requests = [{"prompt_token_ids": each} for each in prompts]
        answer = self.engine.generate(requests, sampling, use_tqdm=False)[-1].outputs[0]
        pairs = zip(answer.token_ids, answer.logprobs or [], strict=False)
        return [entries[token].logprob for token, entries in pairs]

    def ask_for_report(self) -> None:
        self.engine.collective_rpc("report_to_benchmark")

    def forget_prompts(self) -> bool:
        return bool(self.engine.reset_prefix_cache())
