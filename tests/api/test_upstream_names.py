"""`sgl_kernel::` gets no name of our own: upstream could add it later, and abort the process."""

import importlib.util

import pytest

from helpers.processes import run_python

UPSTREAM_HAS_HAD = {
    "apply_rope_pos_ids_cos_sin_cache",
    "deepseek_v4_topk_transform_512",
    "fast_topk",
    "fast_topk_transform_fused",
    "fast_topk_transform_ragged_fused",
    "rotary_embedding",
}


@pytest.mark.skipif(bool(importlib.util.find_spec("sgl_kernel")), reason="upstream has more")
def test_upstreams_namespace_gets_exactly_its_own_names():
    program = "import torch, dsa_kernels; print(*torch._C._dispatch_get_all_op_names())"
    defined = {name for name in run_python("-c", program).stdout.split() if "sgl_kernel" in name}
    assert defined == {f"sgl_kernel::{name}" for name in UPSTREAM_HAS_HAD}
