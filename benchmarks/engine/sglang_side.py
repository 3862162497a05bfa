"""SGLang's engine as the cases need it, and the probe's way into its scheduler."""

from typing import Any

from benchmarks.engine import probe
from benchmarks.engine.setups import BATCHES, Start


def engine_arguments(start: Start) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        "model_path": str(start.model),
        "skip_tokenizer_init": True,
        "context_length": start.longest_request,
        "chunked_prefill_size": start.variant.chunk,
        "enable_deterministic_inference": start.variant.is_deterministic,
        "random_seed": 0,
        "log_level": "info",
    }
    if start.is_random:
        arguments |= {
            "load_format": "dummy",
            "kv_cache_dtype": "fp8_e4m3",
            "cuda_graph_bs_decode": list(BATCHES),
            "max_running_requests": max(BATCHES),
            "sampling_backend": "pytorch",
            "grammar_backend": "none",
            # These leave room for the other arms.
            "mem_fraction_static": 0.95,
            "max_total_tokens": start.cached_tokens,
        }
    if steps := start.setup.drafts:
        arguments |= {
            "speculative_algorithm": "EAGLE",
            "speculative_num_steps": steps,
            "speculative_eagle_topk": 1,
            "speculative_num_draft_tokens": steps + 1,
        }
    if start.setup.has_ragged_prefill and not start.variant.is_deterministic:
        arguments |= {"dsa_prefill_backend": "flashmla_sparse", "dsa_decode_backend": "flashmla_kv"}
    return arguments | start.setup.engine_arguments


def _run_scheduler_process(*args: Any, **kwargs: Any) -> Any:
    from sglang.srt.managers import scheduler
    from sglang.srt.model_loader import loader

    watcher, owner = probe.Probe(), scheduler.Scheduler
    run_batch, get_internal_state = owner.run_batch, owner.get_internal_state

    def run_step(self: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
        with watcher.step(batch.forward_mode.is_decode(), batch.batch_size()):
            return run_batch(self, batch, *args, **kwargs)

    def report(*args: Any) -> Any:  # SGLang takes no new method for its RPC.
        watcher.report()
        return get_internal_state(*args)

    owner.run_batch, owner.get_internal_state = run_step, report
    loader.initialize_dummy_weights = probe.randomise
    return scheduler.run_scheduler_process(*args, **kwargs)


class Engine:
    def __init__(self, start: Start) -> None:
        from sglang.srt.entrypoints.engine import Engine

        Engine.run_scheduler_process_func = staticmethod(_run_scheduler_process)
        self.engine = Engine(**engine_arguments(start))

    def generate(self, prompts: list[list[int]], tokens: int, logprobs: bool) -> list[float]:
        sampling = {"temperature": 0, "max_new_tokens": tokens, "ignore_eos": True}
        answers = self.engine.generate(
            input_ids=prompts, sampling_params=sampling, return_logprob=logprobs
        )
        return [each[0] for each in answers[-1]["meta_info"].get("output_token_logprobs", [])]

    def ask_for_report(self) -> None:
        self.engine.get_server_info()

    def forget_prompts(self) -> bool:
        return bool(self.engine.flush_cache().success)
