"""The metadata_copy cases."""

from dsa_kernels._families.metadata_copy.peers import CASES

__all__ = ["CASES"]
