"""What SGLang's loader makes of the plugin, each time in a new process."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

import pytest

from helpers import ROOT
from helpers.processes import FAKES, run_python
from helpers.real_sglang import COPY, IS_OLD, JIT, RELEASE, ROPE, TOPK
from helpers.workers import run_ranks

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
INDEXER = "sglang.srt.layers.attention.dsa.dsa_indexer"
METHODS = {f"{INDEXER}.Indexer._get_topk_{form}" for form in ("paged", "ragged")}
SEAM = "sglang.srt.distributed.parallel_state.initialize_model_parallel"
STORES = {
    f"{INDEXER}.Indexer.{name}"
    for name in ("_maybe_rotate", "_quantize_query", "_write_index_k_cache")
}
ATTENTION = {
    f"sglang.srt.layers.attention.dsa_backend.DeepseekSparseAttnBackend.{name}"
    for name in ("_compute_flashmla_metadata", "_flashmla_kv_q", "_forward_flashmla_kv")
}
WAITING = (
    "v4_indexer, pooled_indexer, row_split: "
    "it has not been timed in a real engine, so it waits for DSA_KERNELS_UNTRIED=on"
)
REPORT = """
import sys, torch
from helpers import real_sglang
from sglang.srt.plugins import load_plugins
from sglang.srt.plugins.hook_registry import HookRegistry
from dsa_kernels._cli import info
load_plugins()
assert not [name for name in sys.modules if name.endswith('.dsa_indexer')]
print(*(f"patched {target}" for target in HookRegistry._patched), info.report(), sep="\\n")
print("FIRST CALL", file=sys.stderr)
out, query = torch.zeros(1, 1).int(), torch.ones(1, 2)
torch.ops.sgl_kernel.fast_topk(torch.ones(1, 2), out, torch.tensor([2]).int(), None)
torch.ops.sgl_kernel.rotary_embedding(torch.tensor([5]), query, None, 2, torch.ones(1, 2), True)
print("our ops:", *["topk"] * (out.item() == 0), *["rotary"] * (query.sum().item() == 2))
"""
only_the_newest = pytest.mark.skipif(IS_OLD, reason="one release is enough")


class Loaded:
    """A lone process checks itself at its first call. That of rotary has a wrong position."""

    def __init__(self, first="", then="", path=(), **variables):
        variables = {"DSA_KERNELS_UNTRIED": "off"} | variables
        process = run_python("-c", first + REPORT + then, path=[*path, ROOT / "tests"], **variables)
        self.printed, self.log = process.stdout, process.stderr
        self.patched = set(re.findall(r"^patched (.*)", self.printed, re.MULTILINE)) - {SEAM}
        self.replaced = sorted(re.findall(r"^  replaced (\S+)", self.log, re.MULTILINE))
        self.ops = re.findall("our ops:(.*)", self.printed)[0].split()
        assert ("will use dsa-kernels" in self.printed) == bool(self.patched)
        assert "Traceback" not in self.log
        assert "replaced" not in self.log.partition("FIRST CALL")[0]


def test_replaces_and_logs_every_function_once():
    loaded = Loaded()
    assert loaded.patched == WRAPPERS | JIT_FUNCTIONS
    assert loaded.replaced == sorted(
        loaded.patched | METHODS | (set() if IS_OLD else STORES | ATTENTION)
    )
    assert loaded.ops == ["topk", "rotary"]
    assert (f"left {TOPK}.topk_transform_kpool_v2" in loaded.log) != IS_OLD
    assert f"left {WAITING}" in loaded.log
    assert "positions must be one of the 1 rows" in loaded.log
    waiting, *others = re.findall("but not (.*)", loaded.printed)
    assert waiting == WAITING
    differing = [line.partition(": its code differs")[0] for line in others]
    assert differing == ["attention", "stores", "deterministic_mode"] * IS_OLD


@only_the_newest
def test_without_upstreams_wheel():
    loaded = Loaded(f"import sys; sys.path.remove({str(FAKES)!r})")
    assert loaded.patched == JIT_FUNCTIONS
    assert "left sgl_kernel: not found" in loaded.log


@only_the_newest
@pytest.mark.parametrize("variables", [{"DSA_KERNELS": "off"}, {"DSA_KERNELS_LOG_SECONDS": "x"}])
def test_a_setting_can_turn_it_off(variables):
    loaded = Loaded("import sgl_kernel", **variables)
    assert not loaded.patched and not loaded.ops
    assert f"SGLang keeps its own kernels: {min(variables)}" in loaded.log


@only_the_newest
def test_sglangs_allowlist_can_turn_it_off():
    assert not Loaded(SGLANG_PLUGINS="other", DSA_KERNELS_CHECK="0").patched


@only_the_newest
@pytest.mark.parametrize(
    ("families", "word", "op"),
    [
        (["ROTARY", "METADATA_COPY", "INDEXER"], "topk", "topk"),
        (["TOPK"], "rope|rotary|copy", "rotary"),
    ],
)
def test_each_family_can_be_turned_off(families, word, op):
    loaded = Loaded(**{f"DSA_KERNELS_{family}": "off" for family in families})
    assert loaded.patched == {name for name in WRAPPERS | JIT_FUNCTIONS if re.search(word, name)}
    assert METHODS.issubset(loaded.replaced) != ("INDEXER" in families)
    assert loaded.ops == [op]
    for family in families:
        assert re.search(f"left .*{family.lower()}.*: DSA_KERNELS_{family}=off", loaded.log)


@only_the_newest
def test_says_that_rays_workers_are_not_hooked():
    ray = "sys.modules['ray'] = sys.modules['sglang.srt.ray.engine'] = real_sglang.mock.Mock()"
    loaded = Loaded(then=f"{ray}\nimport sglang.srt.ray.scheduler_actor")
    assert loaded.log.count("Ray workers load no plugins") == 1


def nightly(folder, edits):
    """A copy of the release, under another version. Each edit is a file, a text and another."""
    root = Path(importlib.util.find_spec("sglang").origin).parent
    # Links, so that Python's compiled files stay valid. An edit replaces its link.
    shutil.copytree(root, folder / "sglang", copy_function=os.symlink)
    for name, old, new in [("_version.py", RELEASE, "1.0.2.dev7"), *edits]:
        file = folder / "sglang" / name
        text = file.read_text()
        assert old in text
        file.unlink()
        file.write_text(text.replace(old, new))
    (folder / "sglang-1.0.2.dev7.dist-info").mkdir()
    (folder / "sglang-1.0.2.dev7.dist-info/METADATA").write_text(
        "Name: sglang\nVersion: 1.0.2.dev7"
    )
    loaded = Loaded(path=[folder], DSA_TEST_SGLANG="1.0.2.dev7")
    assert "in SGLang 1.0.2.dev7" in loaded.log
    assert "1.0.2.dev7 will use dsa-kernels" in loaded.printed
    return loaded


INDEXER_FILE = "srt/layers/attention/dsa/dsa_indexer.py"
KERNELS_FILE = "kernels/jit/csrc/deepseek_v4/topk_v2.cuh"


@only_the_newest
def test_a_later_release_keeps_each_route_whose_code_is_the_same(tmp_path):
    edits = [
        (
            INDEXER_FILE,
            "        blocksize = page_size\n",
            "        blocksize = (page_size)  # New.\n",
        ),
        (INDEXER_FILE, "    def forward_xpu(", "    def forward_on_xpu("),
        (KERNELS_FILE, "uint32_t cluster_threshold;", "uint32_t\n cluster_threshold;  // New."),
    ]
    loaded = nightly(tmp_path, edits)
    assert loaded.replaced == sorted(WRAPPERS | JIT_FUNCTIONS | METHODS | ATTENTION)
    # These two rely on all of the class.
    differs = "its code differs from the nearest checked release, 1.0.1, in Indexer"
    left = [WAITING, f"stores, deterministic_mode: {differs}"]
    assert re.findall("but not (.*)", loaded.printed) == left


@only_the_newest
def test_a_later_release_keeps_what_it_has_changed_and_says_so(tmp_path):
    edits = [
        (INDEXER_FILE, 'value=float("inf")', "value=1e30"),
        (KERNELS_FILE, "uint32_t cluster_threshold;", "uint16_t cluster_threshold;"),
        ("srt/distributed/parallel_state.py", "def initialize_model_parallel(", "def make_groups("),
    ]
    loaded = nightly(tmp_path, edits)
    assert loaded.replaced == sorted(
        WRAPPERS | ATTENTION | JIT_FUNCTIONS - {f"{TOPK}.plan_topk_v2"}
    )
    differs = "its code differs from the nearest checked release, 1.0.1, in"
    for line in (
        f"indexer: {differs} Indexer._mask_init_and_local_tokens\n",
        f"the top-k plan: {differs} topk_v2.cuh\n",
        f"any kernel on several ranks: they check and agree after {SEAM}, which is missing\n",
    ):
        assert f"left {line}" in loaded.log
        assert f"but not {line}" in loaded.printed


WORKER = """
import sgl_kernel, torch
from helpers.planted import one_wrong_bit, plant
from helpers.real_sglang import IS_OLD
from sglang.srt.distributed import parallel_state
from sglang.srt.runtime_context import get_context

with get_context().override_server_args(device="cpu", tp_size=RANKS):
    parallel_state.init_distributed_environment(RANKS, RANK, ADDRESS, RANK, backend="gloo")
    call = lambda: sgl_kernel.fast_topk_v2(torch.ones(1, 2), torch.tensor([2]).int(), 1).item()
    print("unchecked", call())
    with plant("topk" if RANK == 1 else None, one_wrong_bit):
        parallel_state.initialize_model_parallel(*[RANKS] * IS_OLD)
query = torch.ones(1, 2)
sgl_kernel.rotary_embedding(torch.tensor([0]), query, None, 2, torch.tensor([[0.0, 1.0]]))
print("checked", call(), query.tolist())
torch.distributed.barrier()
"""


def test_a_kernel_that_is_wrong_on_one_rank_stays_sglangs_on_both(tmp_path):
    for output in run_ranks(WORKER, 2, tmp_path):
        assert "unchecked -7\nchecked -7 [[-1.0, 1.0]]" in output
        assert re.search("left topk.*: on rank 1, it failed the self-check on cpu", output)
        assert "replaced sgl_kernel.rotary_embedding" in output
        assert "replaced sgl_kernel.fast_topk_v2" not in output
