"""The source list is whole, and the layers of csrc/ keep to their rules (docs/building.md)."""

import re
from pathlib import Path, PurePath

import pytest

from build_scripts import manifest

CSRC = Path(__file__).resolve().parent.parent / "csrc"
FILES = sorted(str(path.relative_to(CSRC)) for path in CSRC.rglob("*") if path.is_file())

LAYERS = ["common_extension", "ops/", "kernels/", "platform/"]
TORCH_HEADER = re.compile(r"(torch|ATen|c10)/")
STABLE_HEADER = re.compile(r"torch/(csrc/stable|headeronly|csrc/inductor/aoti_torch/c)/")
VENDOR_HEADER = re.compile(r"cuda|cub/|cooperative_groups|thrust/|hip|roc")
VENDOR_NAME = re.compile(
    r"\b(?:__CUDA\w*|__HIP\w*|__AMDGCN\w*|__gfx\w*|USE_ROCM|DSA_PLATFORM_(?:CUDA|ROCM)"
    r"|(?:cuda|hip)[A-Z]\w*|__builtin_amdgcn\w*|__ockl\w*|warpSize"
    r"|__(?:shfl|ballot|syncwarp|activemask|reduce_|match_|any|all_sync)\w*)"
)


def layer(path):
    return next((index for index, name in enumerate(LAYERS) if path.startswith(name)), None)


def family(path):
    return PurePath(path).parts[1] if path.startswith("kernels/") else None


def broken_include_rules(path, header):
    if TORCH_HEADER.match(header):
        if not path.startswith("ops/"):
            yield "only ops/ includes torch"
        if not STABLE_HEADER.match(header):
            yield "only torch's stable headers"
    if VENDOR_HEADER.match(header) and not path.startswith("platform/"):
        yield "only platform/ includes vendor headers"
    if layer(header) is None:
        return
    if layer(header) < layer(path):
        yield "includes run one way"
    if family(header) and family(path) and family(header) != family(path):
        yield "kernel folders never include each other"
    if family(header) and not family(path) and PurePath(header).name != f"{family(header)}.h":
        yield "a family is seen only through its own header"
    is_plain_cpp = path.endswith((".cc", ".h")) and not path.startswith("platform/host/")
    if is_plain_cpp and header.endswith((".cuh", ".cu")):
        yield "plain C++ includes no device code"


def broken_rules(path, text):
    code = re.sub(r"//.*", "", text)
    for header in re.findall(r'#\s*include\s*[<"](.+)[>"]', code):
        yield from (f"{header}: {rule}" for rule in broken_include_rules(path, header))
    for header in re.findall(r'#\s*include\s*"(.+)"', code):
        if layer(header) is None and header != "targets.h":
            yield f"{header}: paths start at csrc/"
    if not path.startswith("platform/"):
        yield from (f"{name}: only platform/ names a vendor" for name in VENDOR_NAME.findall(code))


def test_the_manifest_lists_every_source_once():
    listed = [
        *manifest.HOST_SOURCES,
        *manifest.KERNEL_SOURCES,
        *manifest.GPU_RUNTIME_SOURCES,
        *manifest.HOST_RUN_SOURCES,
        "common_extension.cc",
        "common_extension_rocm.cc",
    ]
    assert sorted(listed) == [path for path in FILES if not path.endswith((".h", ".cuh", ".def"))]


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
        ("kernels/topk/topk.cu", '#include "../rotary/rotary.h"', "start at csrc/"),
        ("platform/device.cuh", '#include "kernels/topk/topk.h"', "one way"),
        ("kernels/topk/topk.cu", '#include "kernels/rotary/rotary.h"', "each other"),
        ("ops/topk.cc", '#include "kernels/topk/row.h"', "its own header"),
        ("kernels/topk/topk.h", '#include "platform/device.cuh"', "no device code"),
        ("kernels/topk/topk.cu", "__ballot_sync(0xffffffff, vote)", "names a vendor"),
        ("kernels/topk/topk.cu", "#if __CUDA_ARCH__ >= 900", "names a vendor"),
    ],
)
def test_each_rule_can_be_broken(path, text, rule):
    [broken] = broken_rules(path, text)
    assert rule in broken
