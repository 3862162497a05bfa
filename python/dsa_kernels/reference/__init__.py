"""What every kernel must compute, in plain PyTorch. Slow, short, and exact."""

from dsa_kernels.reference._topk import paged_topk, ragged_topk, row_to_batch, topk

__all__ = ["paged_topk", "ragged_topk", "row_to_batch", "topk"]
