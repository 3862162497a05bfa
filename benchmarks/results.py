"""What a run records, and its JSON file. Needs no torch."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dsa_kernels._bench.measure import Status

SETS = {
    "paged": "Top-k: decode through a page table",
    "raw": "Top-k: decode to positions",
    "serving": "Top-k: serving shapes",
    "hard": "Top-k: hard distributions",
    "k512": "Top-k: k = 512",
    "sweep": "Top-k: between and beyond the serving shapes",
    "batches": "Top-k: padded, uneven and packed batches",
    "indexer-decode": "Indexer: decode",
    "indexer-layer": "Indexer: small decode steps",
    "indexer-verify": "Indexer: verifying 4 draft tokens",
    "indexer-verify6": "Indexer: verifying 6 draft tokens",
    "indexer-extend": "Indexer: a short extend of a long request",
    "indexer-prefill": "Indexer: prefill",
    "indexer-uneven": "Indexer: uneven batches",
    "indexer-scoring": "Indexer: scoring alone, with the kernel of other GPUs",
    "attention-decode": "Attention: decode",
    "attention-layer": "Attention: small decode steps",
    "attention-verify": "Attention: verifying 4 draft tokens",
    "attention-prefill8": "Attention: prefill with 8 heads",
    "attention-prefill16": "Attention: prefill with 16 heads",
    "attention-wide": "Attention: 32 to 128 heads",
    "quantize": "Quantising and storing",
    "rotary": "Rotary embedding",
    "copy": "Metadata copy",
}
OURS = {"ours": "Ours", "portable": "Ours, portable", "bound": "Ours, bound"}
PEERS = {
    "sglang": "SGLang",
    "deepgemm": "DeepGEMM and our top-k",
    "aiter": "aiter and our top-k",
    "triton-fp16": "Triton, fp16",
    "deepselect": "DeepSelect",
    "flashinfer": "FlashInfer",
    "sgl-kernel": "sglang-kernel",
    "vllm-rotary": "vLLM",
    "sgl-flash-mla": "SGLang's FlashMLA",
    "vllm-flash-mla": "vLLM's FlashMLA",
    "triton": "SGLang's Triton",
    "bf16-flash-mla": "FlashMLA on keys in bf16",
    "torch": "PyTorch",
    "vllm": "vLLM (recorded)",
    "gvr": "GVR (recorded)",
    "hpc-ops": "HPC-ops (recorded)",
}
# No server runs these as they are timed, so each is compared alone.
PEERS_APART = ("deepgemm", "bf16-flash-mla")
CONTENDERS = {"memory": "Memory bound", **OURS, **PEERS}


@dataclass
class Result:
    set: str
    case: str
    contender: str
    status: "Status"  # No speedup is taken over a padded contender.
    us: float | None = None
    host_us: float | None = None  # What an eager call costs the calling thread.
    note: str = ""

    def cell(self) -> str:
        if self.us is None:
            return "-" if self.status == "refused" else self.status
        return f"{self.us:.1f}" + ("" if self.status == "ok" else f" {self.status}")


@dataclass
class Run:
    environment: dict[str, str]
    results: list[Result] = field(default_factory=list)

    @property
    def method(self) -> str:
        """How a GPU's calls were timed."""
        return self.environment["method"]

    def method_of(self, set_name: str) -> str:
        """Of the indexer's sets and attention's, only one each follows the run's method."""
        family, _, phase = set_name.partition("-")
        always_loops = family in ("indexer", "attention") and phase != "layer"
        return "loop" if always_loops else self.method

    @classmethod
    def load(cls, path: Path) -> "Run":
        content = json.loads(path.read_text())
        return cls(content["environment"], [Result(**result) for result in content["results"]])

    def save(self, path: Path) -> None:
        """One result a line. The rename keeps the file whole if the process is killed."""
        environment = json.dumps(self.environment)
        results = ",\n".join(json.dumps(vars(result)) for result in self.results)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(path.name + ".partial")
        partial.write_text(f'{{"environment": {environment},\n"results": [\n{results}\n]}}\n')
        partial.replace(path)

    def borrowing(self, baseline: "Run") -> "Run":
        """This run, with the baseline's times for the other contenders that it did not measure."""
        cases = self.cases()
        kept = [result for result in self.results if result.status != "absent"]
        measured = {result.contender for result in kept} | set(OURS)
        borrowed = [r for r in baseline.results if r.case in cases and r.contender not in measured]
        return Run(self.environment, kept + borrowed)

    def cases(self, set_name: str | None = None) -> list[str]:
        return list(dict.fromkeys(r.case for r in self.results if set_name in (None, r.set)))

    def row(self, case: str) -> dict[str, Result]:
        return {result.contender: result for result in self.results if result.case == case}

    def best(self, case: str, among: Collection[str]) -> float | None:
        """The shortest time among the contenders that got the case right."""
        right = [r for r in self.row(case).values() if r.contender in among and r.status == "ok"]
        return min((r.us for r in right if r.us is not None), default=None)

    def speedup(self, case: str, over: Collection[str] = PEERS, of: str = "ours") -> float | None:
        theirs, ours = self.best(case, over), self.best(case, [of])
        return theirs / ours if theirs and ours else None
