"""Metadata in guarded memory, and the calls that copy it."""

import torch

import dsa_kernels
from dsa_kernels import Metadata, reference

GUARD = -7  # Sources hold no negative value.
FIELDS = Metadata._fields
SINGLE_ORDER = (*FIELDS[:4], "seqlens_expanded", "dsa_cu_seqlens_k", *FIELDS[6:])
MULTI_ORDER = tuple(name for name in SINGLE_ORDER if name != "seqlens_expanded")


class Arena:
    """Hands out int32 tensors with guard words before, behind and between their elements."""

    def __init__(self, device):
        self.device = device
        self.blocks = []

    def tensor(self, *shape, offset=0, padding=0, step=1):
        strides = (shape[-1] * step + padding, step)[-len(shape) :]
        span = shape[0] * strides[0]
        block = torch.full((8 + offset + span + 8,), GUARD, dtype=torch.int32, device=self.device)
        self.blocks.append(block)
        return block.as_strided(shape, strides, 8 + offset)

    def metadata(self, bs, width, *, expanded=None, real=True, flashmla=True, **layout):
        """With `expanded`, the shapes of a verify step."""
        tokens = bs if expanded is None else expanded
        shapes = Metadata(
            cache_seqlens=(bs,),
            cu_seqlens_k=(bs + 1,),
            page_table=(tokens, width),
            dsa_cache_seqlens=(tokens,),
            dsa_cu_seqlens_k=(tokens + 1,),
            seqlens_expanded=None if expanded is None else (tokens,),
            real_page_table=(tokens, -(-width // 64)) if real else None,
            flashmla_num_splits=(tokens + 1,) if flashmla else None,
            flashmla_metadata=(33, 8) if flashmla else None,
        )
        return Metadata(*(shape and self.tensor(*shape, **layout) for shape in shapes))

    def source(self, *args, **kwargs):
        metadata = self.metadata(*args, **kwargs)
        refill(metadata)
        return metadata

    def snapshot(self):
        return torch.cat(self.blocks)

    def require_like_reference(self, call, source, destinations, **options):
        """`call` must change exactly the words that the reference does, to the same values."""
        saved = [block.clone() for block in self.blocks]
        reference.copy_metadata(source, destinations, **options)
        expected = self.snapshot()
        for block, original in zip(self.blocks, saved, strict=True):
            block.copy_(original)
        call()
        assert torch.equal(self.snapshot(), expected)


def refill(metadata):
    for tensor in metadata:
        if tensor is not None:
            tensor.copy_(torch.randint(2**31 - 1, tensor.shape, device=tensor.device))


def single_arguments(source, destination, mode=0, **sizes):
    """Sizes follow the source, and those that the mode ignores are -1."""
    width = source.page_table.shape[-1]
    sizes = {
        "bs": len(source.cache_seqlens),
        "max_len": -1 if mode else width,
        "max_seqlen_k": width if mode else -1,
        "seqlens_expanded_size": len(source.dsa_cache_seqlens) if mode else -1,
    } | sizes
    tensors = [getattr(each, name) for each in (source, destination) for name in SINGLE_ORDER]
    return (*tensors, mode, *sizes.values())


def multi_arguments(source, destinations, **sizes):
    sizes = {"bs": len(source.cache_seqlens), "max_len": source.page_table.shape[-1]} | sizes
    tensors = [getattr(each, name) for each in (source, *destinations) for name in MULTI_ORDER]
    return (*tensors, *sizes.values(), -1)


def copy_single(source, destination, mode=0, **sizes):
    dsa_kernels.fused_metadata_copy_cuda(*single_arguments(source, destination, mode, **sizes))


def copy_multi(source, destinations, **sizes):
    dsa_kernels.fused_metadata_copy_multi_cuda(*multi_arguments(source, destinations, **sizes))
