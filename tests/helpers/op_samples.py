"""Valid arguments for every op: those that the families' samples pass it."""

import functools

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dsa_kernels._families import FAMILIES

K, PAGE_SIZE, HEAD_SIZE = 16, 4, 32
POISON = -99


def poisoned(*shape):
    return torch.full(shape, POISON, dtype=torch.int32)


def integers(high, *shape):
    return torch.randint(high, shape, dtype=torch.int32)


def copied(arguments, device="cpu"):
    return tree_map_only(torch.Tensor, lambda each: each.to(device, copy=True), arguments)


class _Capture(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "dsa_kernels":
            self.calls.append((op.overloadpacket.__name__, copied(args)))
        return op(*args, **(kwargs or {}))


@functools.cache
def _calls(rows):
    """Each op's calls, as its family's name and the arguments."""
    calls = {}
    for family in FAMILIES.values():
        for each in family.samples.forms(rows):
            tensors = each.tensors(torch.Generator().manual_seed(0))
            with _Capture() as capture:
                each.call(tensors)
            for name, arguments in capture.calls:
                calls.setdefault(name, []).append((family.name, arguments))
    return calls


def family_of(name):
    return next((family for family, _ in _calls(5).get(name, [])), None)


def samples(name, rows, device="cpu"):
    """Fresh arguments of each call that reaches the op."""
    return [copied(arguments, device) for _, arguments in _calls(rows).get(name, [])]


def sample(name, rows, device="cpu"):
    """The call with the most tensors."""
    calls = samples(name, rows, device)
    return max(calls, key=lambda call: sum(map(torch.is_tensor, tree_leaves(call))))
