"""The rotary cases."""

from dsa_kernels._families.rotary.peers import CASES

__all__ = ["CASES"]
