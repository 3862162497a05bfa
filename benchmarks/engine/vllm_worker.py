"""The probe's way into vLLM's worker."""

from typing import Any

from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader
from vllm.v1.worker import gpu_worker

from benchmarks.engine import probe

_MOST_ROWS_IN_DECODE = 8  # Of one request, with its drafts.


class Worker(gpu_worker.Worker):  # type: ignore[misc]
    def load_model(self, *args: Any, **kwargs: Any) -> Any:
        self.watcher = probe.Probe()
        DummyModelLoader.load_weights = lambda _, model, *__, **___: probe.randomise(model)
        return super().load_model(*args, **kwargs)

    def execute_model(self, scheduler_output: Any) -> Any:
        if not (rows := scheduler_output.num_scheduled_tokens.values()):
            return super().execute_model(scheduler_output)
        with self.watcher.step(max(rows) <= _MOST_ROWS_IN_DECODE, len(rows)):
            return super().execute_model(scheduler_output)

    def report_to_benchmark(self) -> None:
        self.watcher.report()
