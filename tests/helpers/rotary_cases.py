"""Rotary inputs with arbitrary memory around them, and a check of every bit of that memory."""

import torch

from dsa_kernels import reference

FLOATS = [torch.bfloat16, torch.float16, torch.float32]


def bits(tensor):
    return tensor.view(torch.int32 if tensor.dtype == torch.float32 else torch.int16)


class Memory:
    """Hands out views of larger blocks, filled with normal values or with any bit pattern."""

    def __init__(self, device, any_bits=False):
        self.device = device
        self.any_bits = any_bits
        self.blocks = []

    def tensor(self, shape, dtype, strides=None, offset=0):
        strides = strides or torch.empty(shape, device="meta").stride()
        span = sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
        block = torch.randn(8 + offset + span + 9).to(dtype)
        if self.any_bits:
            bits(block).random_(torch.iinfo(bits(block).dtype).min, None)
        self.blocks.append(block.to(self.device))
        return self.blocks[-1].as_strided(shape, strides, 8 + offset)

    def indices(self, values, dtype=torch.int64):
        return torch.as_tensor(values, dtype=dtype).to(self.device)

    def snapshot(self):
        return torch.cat([block.view(torch.uint8) for block in self.blocks])

    def require_same_effect(self, call, expected_call):
        saved = [block.clone() for block in self.blocks]
        expected_call()
        expected = self.snapshot()
        for block, original in zip(self.blocks, saved, strict=True):
            block.copy_(original)
        call()
        assert torch.equal(self.snapshot(), expected)


def rotate_in_place(positions, cache, is_neox, *tensors):
    """The reference, always on the CPU, so that a GPU is held to the CPU's bits."""
    for heads in tensors:
        rotated = reference.rotate(heads.cpu(), positions.cpu(), cache.cpu(), is_neox)
        bits(heads).copy_(bits(rotated))


def store(fused, key):
    for buffer, rows in [(fused.k_buffer, key), (fused.v_buffer, fused.value)]:
        reference.store(bits(buffer), fused.cache_loc, bits(rows))
