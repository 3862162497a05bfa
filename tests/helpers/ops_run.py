"""Records which of our ops reach the dispatcher."""

from torch.utils._python_dispatch import TorchDispatchMode


class OpsRun(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "dsa_kernels":
            self.names.append(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))
