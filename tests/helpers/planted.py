"""Makes one family's ops go wrong, as a miscompiled kernel would."""

from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dsa_kernels import _runtime
from dsa_kernels._families.sample import bits
from helpers.op_samples import family_of


def one_wrong_bit(output):
    bits(output)[(0,) * output.dim()] ^= 1


def crashing(output):
    raise RuntimeError("an illegal\nmemory access")


class plant(TorchDispatchMode):
    """After each of the family's ops, `spoil` gets the first tensor that it wrote."""

    def __init__(self, family, spoil):
        super().__init__()
        self.names = {name for name in _runtime.library.op_names if family_of(name) == family}
        self.spoil = spoil

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op.namespace == "dsa_kernels" and op.overloadpacket.__name__ in self.names:
            pairs = zip(op._schema.arguments, args, strict=False)
            written = tree_leaves([value for formal, value in pairs if formal.is_write])
            for output in [each for each in written if each is not None and each.numel()][:1]:
                self.spoil(output)
        return result
