"""Importing this runs the plugin loader of the SGLang release on the path."""

import importlib
import os
import sys
from unittest import mock

RELEASE = os.environ["DSA_TEST_SGLANG"]
IS_OLD = RELEASE == "0.5.16"
JIT = "sglang.jit_kernel" if IS_OLD else "sglang.kernels.ops.attention"
TOPK = f"{JIT}.dsv4.topk"
ROPE = f"{JIT}.rope"
COPY = f"{JIT}.fused_metadata_copy" if IS_OLD else f"{JIT}.dsa.fused_metadata_copy"

# SGLang imports torchvision for image models, and PyPI's does not load under a CPU-only torch.
# Transformers must learn that there is none before SGLang is given placeholders.
if not importlib.import_module("transformers.utils").is_torchvision_available():
    for module in ("", ".io", ".transforms", ".transforms.functional"):
        sys.modules[f"torchvision{module}"] = mock.MagicMock()
    sys.modules["sglang.srt.configs.utils"] = mock.MagicMock()  # Only registers image processors.

assert importlib.import_module("sglang").__version__ == RELEASE
importlib.import_module("sglang.srt.plugins").load_plugins()
