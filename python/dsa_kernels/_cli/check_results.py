"""The first half of `check`: whether a device gives every family's reference results."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from dsa_kernels._cli.worker import Lost, Worker
from dsa_kernels._families import FAMILIES, why_unsupported
from dsa_kernels._families.sample import Sample, Tensors, Trial, WrongResult
from dsa_kernels._runtime import faults
from dsa_kernels._runtime.errors import BadValueError

# A sample takes a second or two, and a process's first also starts torch and the GPU.
HANG_SECONDS = 120


class Verdict(NamedTuple):
    unsupported: str | None = None
    right: int = 0  # Calls.
    faults: tuple[str, ...] = ()


def _directly(trial: Trial, device: str) -> Tensors:
    tensors = trial.on(device)
    trial.sample.call(tensors)
    return tensors


def _on_a_side_stream(trial: Trial, device: str) -> Tensors:
    stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
    with torch.cuda.stream(stream):
        tensors = _directly(trial, device)
    stream.synchronize()
    return tensors


def _in_a_graph(trial: Trial, device: str) -> Tensors:
    """The inputs arrive only after the capture, as a server's do."""
    tensors = {name: torch.zeros_like(each, device=device) for name, each in trial.before.items()}
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        trial.sample.call(tensors)
    for name, each in trial.before.items():
        tensors[name].copy_(each)
    graph.replay()
    torch.cuda.synchronize(device)  # The graph's scratch goes when it does.
    return tensors


def ways_to_call(device: str) -> dict[str, Callable[[Trial, str], Tensors]]:
    if device == "cpu":
        return {"directly": _directly}
    return {"on a side stream": _on_a_side_stream, "in a graph": _in_a_graph}


def fault_of(sample: Sample, device: str) -> str | None:
    """A sample must give the reference's result, unless it is wild: then it must be reported."""
    use_device(device)
    trial = Trial(sample)
    for way, call in ways_to_call(device).items():
        try:
            with faults.mode("raise"):  # It waits for the GPU as it ends.
                tensors = call(trial, device)
            if sample.is_wild:
                return f"called {way}, no wrong value was reported for {sample}"
            trial.require_right(tensors)
        except BadValueError as error:
            if not sample.is_wild:
                return f"called {way}, valid input was reported for {sample}: {error}"
        except WrongResult as error:
            return f"called {way}, {error}"
    return None


def use_device(device: str) -> None:
    if device != "cpu":
        torch.cuda.set_device(device)


def check_family(name: str, device: str, worker: Worker) -> Verdict:
    """It goes on after a wrong result, and stops at a crash."""
    samples = FAMILIES[name].samples
    right, found = 0, []
    during = "a call with no rows"
    try:
        if reason := worker.call(HANG_SECONDS, why_unsupported, name, device):
            return Verdict(unsupported=reason)
        for sample in [*samples.forms(5), *samples.quick, *samples.launches, samples.wrong_value]:
            during = str(sample)
            if fault := worker.call(HANG_SECONDS, fault_of, sample, device):
                found.append(fault)
            else:
                right += 1
    except Lost as loss:
        found.append(f"during {during}: {loss}")
    return Verdict(right=right, faults=tuple(found))
