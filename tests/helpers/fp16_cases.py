"""The values at which a conversion to or from fp16 can go wrong."""

import torch


def every_fp16() -> torch.Tensor:
    return torch.arange(-(2**15), 2**15).short().view(torch.float16)


def rounding_boundaries() -> torch.Tensor:
    """Each fp16, each tie and each power of two as fp32, with both neighbours and both signs."""
    exact = torch.arange(0x7C01).short().view(torch.float16).float()
    exact[-1] = 65536  # What infinity would be if the exponent went on.
    ties = (exact[:-1] + exact[1:]) / 2
    powers = torch.arange(256, dtype=torch.int32) << 23
    nans = torch.tensor([0x7F801000, 0x7FC00000, 0x7FFFFFFE], dtype=torch.int32)
    bits = torch.cat([exact.view(torch.int32), ties.view(torch.int32), powers, nans])
    bits = torch.cat([bits - 1, bits, bits + 1])
    return torch.cat([bits, bits ^ -(2**31)]).view(torch.float32)


def narrowed(values: torch.Tensor) -> torch.Tensor:
    """torch's fp16 bits, with the one NaN that every backend gives."""
    return values.half().view(torch.int16).masked_fill(values.isnan(), 0x7FFF)
