"""The metadata copy's record."""

import torch

from dsa_kernels._families.family import Family
from dsa_kernels._families.metadata_copy.functions import Metadata, copy_metadata


def _call_without_rows(device: torch.device, *, dtype: torch.dtype = torch.int32) -> None:
    vector = torch.empty(0, dtype=dtype, device=device)
    nothing = Metadata(vector, vector, vector.view(0, 0), vector, vector)
    copy_metadata(nothing, [nothing])


METADATA_COPY = Family("metadata_copy", _call_without_rows)
