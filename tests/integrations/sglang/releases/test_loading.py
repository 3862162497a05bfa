"""What SGLang's loader makes of the plugin, each time in a new process."""

import re

import pytest

from helpers import ROOT
from helpers.processes import FAKES, run_python
from helpers.real_sglang import COPY, IS_OLD, JIT, ROPE, TOPK

WRAPPERS = {
    "sgl_kernel.fast_topk_v2",
    "sgl_kernel.fast_topk_transform_fused",
    "sgl_kernel.fast_topk_transform_ragged_fused",
    "sgl_kernel.rotary_embedding",
}
NEW_FORMS = ["paged", "paged_v2", "packed_v2", "ragged_v2", "bf16_small"]
TOPK_FORMS = ["512", "512_v2"] if IS_OLD else NEW_FORMS
NEW_MODULES = ["fast_topk.fast_topk", "deep_select.topk", "deep_select.topk_page_transform"]
JIT_FUNCTIONS = {
    *([] if IS_OLD else (f"{JIT}.{function}" for function in NEW_MODULES)),
    *(f"{TOPK}.topk_transform_{form}" for form in TOPK_FORMS),
    f"{TOPK}.plan_topk_v2",
    f"{COPY}.fused_metadata_copy_cuda",
    f"{COPY}.fused_metadata_copy_multi_cuda",
    f"{ROPE}.rotary_embedding",
    f"{ROPE}.apply_rope_with_cos_sin_cache_inplace",
}
METHODS = {
    f"sglang.srt.layers.attention.{method}"
    for method in (
        "dsa.dsa_indexer.Indexer._get_topk_paged",
        "dsa.dsa_indexer.Indexer._get_topk_ragged",
    )
}
REPORT = """
import sys
from helpers import real_sglang
from sglang.srt.plugins import load_plugins
from sglang.srt.plugins.hook_registry import HookRegistry
from dsa_kernels._cli import info
load_plugins()
assert not [name for name in sys.modules if name.endswith('.dsa_indexer')]
print(*(f"patched {target}" for target in HookRegistry._patched), info.report(), sep="\\n")
"""


def load(first="", **variables):
    """The functions that SGLang patched, its log, and whether our report foresaw any."""
    process = run_python("-c", first + REPORT, path=[ROOT / "tests"], **variables)
    patched = set(re.findall(r"^patched (.*)", process.stdout, re.MULTILINE))
    assert ("will use dsa-kernels" in process.stdout) == bool(patched)
    assert "Traceback" not in process.stderr
    return patched, process.stderr


def test_replaces_and_logs_every_function_once():
    patched, log = load()
    assert patched == WRAPPERS | JIT_FUNCTIONS
    assert sorted(re.findall(r"replaced (\S+)", log)) == sorted(patched | METHODS)
    assert (f"left {TOPK}.topk_transform_kpool_v2" in log) != IS_OLD


def test_without_upstreams_wheel():
    patched, log = load(f"import sys; sys.path.remove({str(FAKES)!r})")
    assert patched == JIT_FUNCTIONS
    assert "left sgl_kernel: not found" in log


@pytest.mark.parametrize("variables", [{"DSA_KERNELS": "off"}, {"SGLANG_PLUGINS": "other"}])
def test_can_be_turned_off(variables):
    patched, log = load(**variables)
    assert not patched
    assert ("DSA_KERNELS=off" in log) == ("DSA_KERNELS" in variables)


@pytest.mark.skipif(IS_OLD, reason="the newer release has every module")
@pytest.mark.parametrize(
    ("families", "word", "op"),
    [
        (["ROTARY", "METADATA_COPY", "INDEXER"], "topk", "fast_topk"),
        (["TOPK"], "rope|rotary|copy", "rotary"),
    ],
)
def test_each_family_can_be_turned_off(families, word, op):
    patched, log = load(
        "import atexit, dsa_kernels.integrations.sglang.namespace as n, sys\n"
        "atexit.register(lambda: print('ops', *sorted(n._settled), file=sys.stderr))",
        **{f"DSA_KERNELS_{family}": "off" for family in families},
    )
    assert patched == {name for name in WRAPPERS | JIT_FUNCTIONS if re.search(word, name)}
    assert ("Indexer._get_topk" in log) != ("INDEXER" in families)
    for family in families:
        assert f"left {family.lower()}: DSA_KERNELS_{family}=off" in log
    (ops,) = re.findall(r"^ops (.*)", log, re.MULTILINE)
    assert op in ops
    assert all(re.search(word, name) for name in ops.split())


@pytest.mark.skipif(IS_OLD, reason="either release can pose as a later one")
def test_a_later_release_keeps_its_scoring_and_its_planner():
    patched, log = load("import sglang.version; sglang.version.__version__ = '1.0.2'")
    assert patched == WRAPPERS | JIT_FUNCTIONS - {f"{TOPK}.plan_topk_v2"}
    assert "Indexer._get_topk" not in log
    assert log.count("left the Indexer's scoring: it was not checked in this release") == 1
