"""Reads the kernel packages of each SGLang release's wheel, and imports none of them."""

import ast
import fnmatch
import functools
import inspect
import json
import os
import re
import zipfile
from pathlib import Path

import pytest

from build_scripts import record_release
from dsa_kernels.integrations.function_hook import FunctionHook
from dsa_kernels.integrations.sglang import plan, releases
from dsa_kernels.integrations.sglang.plugin import SERVER
from dsa_kernels.integrations.sglang.replacements import MODULES
from dsa_kernels.integrations.source import Source

HERE = Path(__file__).parent
RELEASES = (HERE / "releases.txt").read_text().split()
LEFT = re.findall(r"^[^#\s]+", (HERE / "left.txt").read_text(), re.MULTILINE)
RECORD = json.loads(releases.RECORD.read_text())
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
    for ours in MODULES:
        home = next((home for home in releases.homes(ours.name) if home in modules), None)
        for name, definition in modules.get(home, {}).items():
            if function := ours.functions.get(releases.RENAMED.get(name, name)):
                yield f"{home}.{name}", definition, function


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
    homes = {home for module in MODULES for home in releases.homes(module.name)}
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
        hook = FunctionHook(name, "", ours, original, releases.RENAMED)
        assert hook.understands(positional, keywords), name


@pytest.fixture(params=RELEASES)
def installed(request, tmp_path):
    """A release, and those of its files that the plugin reads."""
    parts = [
        SERVER.seam,
        *(part for route in RECORD.values() for each in route.values() for part in each["digests"]),
    ]
    places = {part.partition(":")[0] for part in parts}
    files = {each if "/" in each else f"{each.replace('.', '/')}.py" for each in places}
    with wheel_of(request.param) as wheel:
        wheel.extractall(tmp_path, files.intersection(wheel.namelist()))
    return request.param, Source(tmp_path / "sglang")


def test_a_route_is_taken_exactly_where_it_was_checked(installed):
    release, source = installed
    assert source.digest(SERVER.seam)
    for route, checked in RECORD.items():
        assert (not releases.closest(route, source).changed) == (release in checked)
        if release in checked:  # The record has every part that its adapter lists today.
            assert checked[release] == record_release.entry(
                releases, source, route, checked[release]["adapter"]
            )

    (kernels,) = source.folder.rglob("topk_v2.cuh")
    code = " ".join(re.sub(r"//.*", "", kernels.read_text()).split())
    header = "alignas(8) GlobalMetadata { uint32_t cluster_threshold; uint32_t num_cluster_items; }"
    assert (header in code) == (release in RECORD["plan"])


def test_one_command_records_a_release(tmp_path):
    record = tmp_path / "record.json"
    record.write_text("{}")
    options = ["--indexer", "0.5.16", "--record", str(record)]
    record_release.main([wheel_of("0.5.16").filename, *options])
    assert json.loads(record.read_text()) == {"indexer": {"0.5.16": RECORD["indexer"]["0.5.16"]}}
    with pytest.raises(SystemExit, match=r"needs an adapter of its own.*_get_topk_paged"):
        record_release.main([wheel_of("0.5.12").filename, *options])
