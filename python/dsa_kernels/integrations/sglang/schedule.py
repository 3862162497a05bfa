"""Stops SGLang from refreshing DeepGEMM's schedule before each replay, while no kernel reads it.

A stale schedule can hang DeepGEMM. So a refresh is skipped only for metadata that we have scored
with, and only until SGLang scores one paged call in this process: a graph may hold that call, and
draft backends copy each other's schedules.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dsa_kernels import _runtime
from dsa_kernels.integrations import counts
from dsa_kernels.integrations.hook import Function
from dsa_kernels.integrations.sglang.indexer_support import BACKEND_CLASS, BACKEND_MODULE

REFRESH = "_refresh_paged_mqa_schedule_metadata"
TARGET = f"{BACKEND_MODULE}.{BACKEND_CLASS}.{REFRESH}"
_WE_SCORE = "_dsa_kernels_scores"

_is_read = False
# The last refresh that was skipped for each graph's metadata, by the metadata's id.
_skipped: dict[int, Callable[[], None]] = {}


def note_that_we_score(step: Any) -> None:
    vars(step)[_WE_SCORE] = True  # The class is frozen.


def note_that_sglang_scores() -> None:
    """Makes up for what was skipped, since the call may be about to read one of the schedules."""
    global _is_read
    _is_read = True
    while _skipped:
        _skipped.popitem()[1]()


@functools.cache
def _score_and_result(device: torch.device) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False):  # SGLang may step in either mode.
        return torch.zeros(1, 1, device=device), torch.zeros(1, 1, dtype=torch.int32, device=device)


def _keep_gaps_short(device: torch.device) -> None:
    """The refresh is a programmatic dependent launch, and Hopper leaves shorter gaps between the
    kernels of a graph that closely follows one. The top-k of one score is such a launch too.
    docs/benchmarks.md has the measurements."""
    _runtime.call("topk", *_score_and_result(device), None, None)


def refresh(original: Function, backend: Any, step: Any, *args: Any, **kwargs: Any) -> None:
    if _is_read or _WE_SCORE not in vars(step):
        counts.count(TARGET, "SGLang may score with this schedule")
        original(backend, step, *args, **kwargs)
    else:
        counts.count(TARGET, None)
        _skipped[id(step)] = functools.partial(original, backend, step, *args, **kwargs)
        if not backend.speculative_num_draft_tokens:  # With drafts it costs as much as it gains.
            _keep_gaps_short(step.cache_seqlens_int32.device)
