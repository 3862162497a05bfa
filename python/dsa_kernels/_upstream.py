"""Offers our ops under upstream's `sgl_kernel` namespace."""

import importlib.util

from dsa_kernels._native import library


def define_if_upstream_is_absent() -> None:
    """Defining one of upstream's names before its library loads would abort the process."""
    if importlib.util.find_spec("sgl_kernel") is None:
        library.define("sgl_kernel", library.op_names)
