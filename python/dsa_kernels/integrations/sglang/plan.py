"""Answers `plan_topk_v2`, which would compile SGLang's whole v2 module for a plan that we ignore.

A plan has a row more than its batch. Row 0 holds the length above which rows go to a pool of
clusters, and the number of such rows. Ours is the plan that SGLang makes from the largest
threshold. It is valid for any lengths, so all plans on a device are views of one constant, and
SGLang's copy of a new plan over an old one has nothing to do.

The layout is private to SGLang, and a wrong plan would make its readers skip rows. So we answer
only where the planner and the readers are those of a checked release.
"""

from typing import Any

import torch
from torch import Tensor

from dsa_kernels.integrations.function_hook import FunctionHook

_constants: dict[torch.device, Tensor] = {}
# Making a view costs as much as SGLang's allocation, so those of decode's sizes are kept.
_views: dict[tuple[torch.device, int], Tensor] = {}
_MOST_ROWS_KEPT = 4096


def _new_plan(seq_lens: Tensor, rows: int) -> Tensor:
    with torch.inference_mode(False):  # SGLang may copy over it in either mode.
        plan = torch.zeros(rows, 2, dtype=torch.int32, device=seq_lens.device)
        plan[0, 0].fill_(2**31 - 1)
    return plan


def plan_topk_v2(seq_lens: Tensor) -> Tensor:
    device, rows = seq_lens.device, seq_lens.shape[0] + 1
    if (plan := _views.get((device, rows))) is not None:
        return plan
    constant = _constants.get(device)
    if constant is None or constant.shape[0] < rows:
        if seq_lens.is_cuda and torch.cuda.is_current_stream_capturing():
            return _new_plan(seq_lens, rows)  # Only a replay writes it, so it cannot be shared.
        constant = _constants[device] = _new_plan(seq_lens, 2 * rows)
        if seq_lens.is_cuda:
            torch.cuda.current_stream(device).synchronize()  # Any stream may read it.
    plan = constant[:rows]
    if rows <= _MOST_ROWS_KEPT:
        _views[device, rows] = plan
    return plan


class PlanHook(FunctionHook):
    def offer(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[bool, Any]:
        # SGLang passes a buffer of its own for its k-pool kernel, which gains from a real plan.
        if kwargs.get("out") is not None:
            return False, None
        return super().offer(args, kwargs)
