"""Compares our winners and our attention's output with the server's own, on each live call.

Both run, and the largest differences are kept on the device, so that a graph's replays count too.
"""

from typing import Any
from unittest import mock

import torch
from torch import Tensor

from dsa_kernels.integrations.hook import Function, Hook
from dsa_kernels.integrations.worker import WORKER

_SELECTIONS = ("_get_topk_paged", "_get_topk_ragged", "sparse_attn_indexer")
_ATTENTIONS = ("_forward_flashmla_kv", "forward_mqa")
_SGLANGS_PLAN = "_compute_flashmla_metadata"


def other_winners(ours: Tensor, theirs: Tensor) -> Tensor:
    """The largest share of a row's entries that the other row lacks."""
    ours, theirs = ours.sort().values, theirs.sort().values
    ours_in_theirs, theirs_in_ours = (
        among.gather(1, torch.searchsorted(among, each).clamp(max=each.shape[1] - 1)) != each
        for each, among in ((ours, theirs), (theirs, ours))
    )
    return torch.maximum(ours_in_theirs.sum(1), theirs_in_ours.sum(1)).max() / ours.shape[1]


def relative_error(ours: Tensor, theirs: Tensor) -> Tensor:
    """FlashMLA may give NaN for a row of padding."""
    theirs = torch.where(theirs.isnan(), ours, theirs).float()
    error: Tensor = (ours - theirs).norm() / theirs.norm().clamp(min=1e-20)
    return error


def _tensor_of(result: Any) -> Tensor:
    tensor: Tensor = result[0] if isinstance(result, tuple) else result
    return tensor


class Audit:
    def __init__(self) -> None:
        # The calls, and their largest difference. A warm-up makes each before any capture.
        self._totals: dict[str, Tensor] = {}
        self._unaudited = Hook.__call__

    def call(self, hook: Hook, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """In place of `Hook.__call__`."""
        name = hook.name.rpartition(".")[2]
        if name == _SGLANGS_PLAN:
            return original(*args, **kwargs)
        if name not in _SELECTIONS + _ATTENTIONS:
            return self._unaudited(hook, original, *args, **kwargs)

        joined = {"q_all": torch.cat(q, -1)} if isinstance(q := kwargs.get("q_all"), tuple) else {}
        given = (each for each in (*args, *kwargs.values()) if isinstance(each, Tensor))
        before = {id(each): each.clone() for each in given if each.dtype == torch.int32}
        with mock.patch.dict(WORKER.left, topk="it is being compared"):
            written = _tensor_of(original(*args, **kwargs | joined))
        theirs = written.clone()
        if id(written) in before:  # Or a row that we failed to write would hold the server's.
            written.copy_(before[id(written)])
        is_taken, result = hook.offer(args, kwargs)
        if not is_taken:
            return original(*args, **kwargs)
        if theirs.numel():
            kind, measure = (
                ("winners", other_winners) if name in _SELECTIONS else ("attention", relative_error)
            )
            self._note(kind, measure(_tensor_of(result), theirs))
        return result

    def _note(self, kind: str, difference: Tensor) -> None:
        if kind not in self._totals:
            with torch.inference_mode(False):  # A server may leave that mode between its steps.
                self._totals[kind] = torch.zeros(2, device=difference.device)
        calls, largest = self._totals[kind]
        calls.add_(1)
        largest.copy_(torch.maximum(largest, difference))

    def report(self) -> dict[str, list[float]]:
        """Since the last report."""
        report = {kind: totals.tolist() for kind, totals in self._totals.items()}
        for totals in self._totals.values():
            totals.zero_()
        return report
