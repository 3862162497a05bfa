"""Reads the kernel packages of each SGLang release's wheel, and imports none of them."""

import ast
import fnmatch
import functools
import inspect
import os
import re
import zipfile
from pathlib import Path

import pytest

from dsa_kernels.integrations.hook import FunctionHook
from dsa_kernels.integrations.sglang import plan
from dsa_kernels.integrations.sglang.replacements import MODULES

HERE = Path(__file__).parent
RELEASES = (HERE / "releases.txt").read_text().split()
LEFT = re.findall(r"^[^#\s]+", (HERE / "left.txt").read_text(), re.MULTILINE)
KERNEL_SOURCE = re.compile(r"sglang/(jit_kernel|kernels)/(?!(.*/)?(tests?|benchmarks?)/).*\.py")
SUBJECT = re.compile(r"top_?k|metadata_copy|(?<!p)rope|rotary")
each_release = pytest.mark.parametrize("release", RELEASES)


def wheel_of(release):
    return zipfile.ZipFile(
        next(Path(os.environ["DSA_TEST_SGLANG_WHEELS"]).glob(f"sglang-{release}-*"))
    )


@functools.cache
def modules_of(release):
    """For each module, its public top-k, copy and rotary functions, less its device code."""
    modules = {}
    with wheel_of(release) as wheel:
        for path in filter(KERNEL_SOURCE.fullmatch, wheel.namelist()):
            source = wheel.read(path).decode()
            is_worth_parsing = any(map(SUBJECT.search, re.findall(r"\ndef (\w+)", source)))
            modules[path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")] = {
                node.name: node
                for node in (ast.parse(source).body if is_worth_parsing else [])
                if isinstance(node, ast.FunctionDef)
                and SUBJECT.search(node.name)
                and not node.name.startswith("_")
                and not any(re.search(r"\.jit|cute\.", ast.unparse(d)) for d in node.decorator_list)
            }
    return modules


def replaced_in(release):
    """Each function that the plugin would find: its name, its definition and ours."""
    modules = modules_of(release)
    for _, homes, ours in MODULES:
        home = next((home for home in homes if home in modules), None)
        for name in ours.keys() & modules.get(home, {}).keys():
            yield f"{home}.{name}", modules[home][name], ours[name]


def not_replaced_in(release):
    found = {f"{module}.{name}" for module, names in modules_of(release).items() for name in names}
    return found - {name for name, _, _ in replaced_in(release)}


def matches(name, pattern):
    return fnmatch.fnmatch(name, f"*.{pattern}")


@each_release
def test_every_function_is_replaced_or_listed_as_left(release):
    unknown = [name for name in not_replaced_in(release) if not any(matches(name, p) for p in LEFT)]
    assert not sorted(unknown)


@each_release
def test_the_functions_that_every_release_has_are_found(release):
    ours = {function.__name__ for _, _, function in replaced_in(release)}
    assert ours >= {
        "topk_transform_paged",
        "topk_transform_paged_v2",
        "fused_metadata_copy_cuda",
        "fused_metadata_copy_multi_cuda",
        "apply_rope_with_cos_sin_cache_inplace",
    }


def test_the_lists_name_nothing_in_vain():
    left = {name for release in RELEASES for name in not_replaced_in(release)}
    assert not [pattern for pattern in LEFT if not any(matches(name, pattern) for name in left)]
    replaced = {name for release in RELEASES for name, _, _ in replaced_in(release)}
    # A pattern that covered one of these would hide its move to another module.
    assert not [(n, pattern) for n in replaced for pattern in LEFT if matches(n, pattern)]
    homes = {home for module in MODULES for home in module.homes}
    assert homes - {name.rpartition(".")[0] for name in replaced} == {"sgl_kernel"}


@each_release
def test_each_hook_understands_every_parameter(release):
    for name, definition, ours in replaced_in(release):
        positional = [argument.arg for argument in definition.args.args]
        keywords = dict.fromkeys(argument.arg for argument in definition.args.kwonlyargs)
        if ours is plan.plan_topk_v2:  # A call with any other argument is for SGLang's planner.
            positional, keywords = positional[:1], {}
        original = lambda: None  # noqa: E731
        original.__signature__ = inspect.Signature(
            inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in positional
        )
        assert FunctionHook(name, ours, original).understands(positional, keywords), name


@each_release
def test_we_plan_exactly_where_the_plan_has_our_layout(release):
    with wheel_of(release) as wheel:
        (path,) = (each for each in wheel.namelist() if each.endswith("/topk_v2.cuh"))
        source = re.sub(r"//.*", "", wheel.read(path).decode())
    header = "alignas(8) GlobalMetadata { uint32_t cluster_threshold; uint32_t num_cluster_items; }"
    assert (header in " ".join(source.split())) == (release in plan.RELEASES)
