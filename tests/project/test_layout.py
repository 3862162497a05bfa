"""The source list is whole, and the layers of csrc/ keep to their rules (docs/design.md)."""

import re
from pathlib import PurePath

import pytest

from build_scripts import manifest
from helpers import ROOT

CSRC = ROOT / "csrc"
FILES = sorted(str(path.relative_to(CSRC)) for path in CSRC.rglob("*") if path.is_file())

TORCH_HEADER = re.compile(r"(torch|ATen|c10)/")
STABLE_HEADER = re.compile(r"torch/(csrc/stable|headeronly|csrc/inductor/aoti_torch/c)/")
VENDOR_HEADER = re.compile(
    r"cuda|cub/|cooperative_groups|thrust/|hip|roc|platform/(nvidia|amd|emulator)/"
)
VENDOR_NAME = re.compile(
    r"\b(?:__CUDA\w*|__HIP\w*|__AMDGCN\w*|__gfx\w*|USE_ROCM|DSA_PLATFORM_(?:CUDA|ROCM)"
    r"|(?:cuda|hip)[A-Z]\w*|__builtin_amdgcn\w*|__ockl\w*|warpSize|asm\b|__asm__"
    r"|__(?:shfl|ballot|syncwarp|activemask|reduce_|match_|any|all_sync)\w*)"
)
CALLERS = re.compile(r"\b(?:Params|blockIdx|gridDim)\b")


def layer(path):
    return next(
        (index for index, name in enumerate(manifest.LAYERS) if path.startswith(name)), None
    )


def family(path):
    return PurePath(path).parts[1] if path.startswith("kernels/") else None


def public_header(name: str) -> str:
    return f"kernels/{name}/{name}.h"


def is_for_one_target(path: str) -> bool:
    """An implementation for one target keeps its code in a folder of that name."""
    folders = [
        f"kernels/{owner.name}/{each.name}/"
        for owner, each in manifest.implementations()
        if not each.is_portable
    ]
    return path.startswith(tuple(folders))


def may_name_a_vendor(path: str) -> bool:
    return path.startswith("platform/") or is_for_one_target(path)


def sources_of(owner):
    return [*owner.host_sources, *(path for each in owner.implementations for path in each.sources)]


def broken_include_rules(path, header):
    if TORCH_HEADER.match(header):
        if not path.startswith("ops/"):
            yield "only ops/ includes torch"
        if not STABLE_HEADER.match(header):
            yield "only torch's stable headers"
    if (VENDOR_HEADER.match(header) or is_for_one_target(header)) and not may_name_a_vendor(path):
        yield "portable code includes no vendor headers"
    if layer(header) is None:
        return
    if layer(header) < layer(path):
        yield "includes run one way"
    if family(header) not in (None, family(path)) and header != public_header(family(header)):
        yield "a family is seen only through its own header"
    emulator_folders = {PurePath(source).parent for source in manifest.EMULATOR_SOURCES}
    is_plain_cpp = path.endswith((".cc", ".h")) and PurePath(path).parent not in emulator_folders
    if is_plain_cpp and header.endswith((".cuh", ".cu")):
        yield "plain C++ includes no device code"


def broken_rules(path, text):
    code = re.sub(r"//.*", "", text)
    for header in re.findall(r'#\s*include\s*[<"](.+)[>"]', code):
        yield from (f"{header}: {rule}" for rule in broken_include_rules(path, header))
    for header in re.findall(r'#\s*include\s*"(.+)"', code):
        if layer(header) is None and header != "targets.h":
            yield f"{header}: paths start at csrc/"
    if path.startswith("select/"):
        yield from (f"{name}: select/ knows no op and no grid" for name in CALLERS.findall(code))
    if not may_name_a_vendor(path):
        yield from (
            f"{name}: portable code never names a vendor" for name in VENDOR_NAME.findall(code)
        )


def test_the_manifest_lists_every_source_once():
    listed = [
        manifest.ENTRY,
        manifest.ROCM_ENTRY,
        *manifest.SHARED_HOST_SOURCES,
        *manifest.GPU_RUNTIME_SOURCES,
        *manifest.EMULATOR_SOURCES,
        *(path for each in manifest.FAMILIES for path in sources_of(each)),
    ]
    assert sorted(listed) == [path for path in FILES if not path.endswith((".h", ".cuh", ".def"))]


def test_each_family_has_a_folder_and_lists_no_source_of_another():
    assert set(filter(None, map(family, FILES))) == {each.name for each in manifest.FAMILIES}
    for each in manifest.FAMILIES:
        assert public_header(each.name) in FILES
        assert set(map(family, sources_of(each))) <= {each.name, None}


def test_the_sources_keep_the_rules():
    assert [path for path in FILES if layer(path) is None] == []
    broken = {path: list(broken_rules(path, (CSRC / path).read_text())) for path in FILES}
    assert {path: rules for path, rules in broken.items() if rules} == {}


@pytest.mark.parametrize(
    ("path", "text", "rule"),
    [
        ("kernels/topk/cpu.cc", "#include <torch/csrc/stable/ops.h>", "only ops/"),
        ("ops/topk.cc", "#include <torch/all.h>", "stable headers"),
        ("kernels/topk/topk.cu", "#include <cuda_fp16.h>", "vendor headers"),
        ("kernels/topk/topk.cu", '#include "platform/nvidia/sm90/ring.cuh"', "vendor headers"),
        (
            "kernels/indexer/indexer.cc",
            '#include "kernels/indexer/sm90/layout.h"',
            "vendor headers",
        ),
        ("kernels/topk/topk.cu", '#include "../rotary/rotary.h"', "start at csrc/"),
        ("platform/device.cuh", '#include "kernels/topk/topk.h"', "one way"),
        ("kernels/topk/topk.cu", '#include "kernels/rotary/tuning.h"', "its own header"),
        ("select/select.cuh", '#include "kernels/topk/topk.h"', "one way"),
        ("select/sample.cuh", "salt = blockIdx.x;", "no grid"),
        ("ops/topk.cc", '#include "kernels/topk/row.h"', "its own header"),
        ("kernels/topk/topk.h", '#include "platform/device.cuh"', "no device code"),
        ("kernels/topk/topk.cu", "__ballot_sync(0xffffffff, vote)", "names a vendor"),
        ("kernels/topk/topk.cu", "#if __CUDA_ARCH__ >= 900", "names a vendor"),
        ("kernels/topk/topk.cu", 'asm volatile("trap;");', "names a vendor"),
    ],
)
def test_each_rule_can_be_broken(path, text, rule):
    [broken] = broken_rules(path, text)
    assert rule in broken


def test_only_an_implementation_for_one_target_names_its_vendor(monkeypatch):
    both = manifest.Implementation("sm90", (), ("sm90a",)), manifest.Implementation("portable", ())
    monkeypatch.setattr(manifest, "FAMILIES", (manifest.Family("both", (), both),))
    text = '#include <cuda.h>\n#include "kernels/rotary/rotary.h"\nasm("trap;");'
    assert list(broken_rules("kernels/both/sm90/kernel.cu", text)) == []
    for folder in ("both", "both/portable", "both/sm100", "other/sm90"):
        assert len(list(broken_rules(f"kernels/{folder}/kernel.cu", text))) == 2


def test_an_implementation_for_an_unknown_target_is_refused():
    with pytest.raises(ValueError, match="sm90 names unknown targets: sm_90a"):
        manifest.Implementation("sm90", (), ("sm_90a",))
