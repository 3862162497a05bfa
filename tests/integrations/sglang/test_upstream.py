"""Our ops under `sgl_kernel`, with and without upstream's package."""

import importlib.util
import subprocess
from pathlib import Path

import pytest
import torch

import dsa_kernels
from dsa_kernels import _runtime
from dsa_kernels.integrations.sglang.namespace import NAMES
from helpers import ROOT
from helpers.processes import FAKES, run_python

SCRIPT = ROOT / "tests/helpers/beside_upstream.py"
HAS_UPSTREAM = importlib.util.find_spec("sgl_kernel") is not None
without_upstream = pytest.mark.skipif(HAS_UPSTREAM, reason="sgl_kernel is installed")

OURS, THEIRS, ALL_OURS = "import dsa_kernels", "import sgl_kernel", "check_every_name_is_ours()"
NOT_IMPORTED = "assert 'sgl_kernel' not in sys.modules"
ORDERS = {
    "theirs first": [THEIRS, OURS],
    "ours first": [OURS, ALL_OURS, NOT_IMPORTED, THEIRS],
    "install": [OURS, "dsa_kernels.install()"],
}
each_order = pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
UPSTREAMS_OWN = """
from dsa_kernels.integrations.sglang.namespace import upstream_kernels
with upstream_kernels():
    import sgl_kernel
    assert not topk_is_ours()
assert topk_is_ours()
"""


def run(*steps, path=(FAKES,), **variables):
    log = run_python(SCRIPT, "cpu", *steps, path=path, **variables).stderr
    assert "Overriding" not in log
    return log


@without_upstream
def test_without_upstream_the_import_defines_every_name():
    dsa_kernels.install()  # Has nothing left to do.
    for name in NAMES:
        ours, alias = (getattr(ops, name).default for ops in (_runtime.ops, torch.ops.sgl_kernel))
        assert str(alias._schema) == str(ours._schema).replace("dsa_kernels::", "sgl_kernel::")
    out = torch.zeros(1, 2, dtype=torch.int32)
    scores, lengths = torch.tensor([[3.0, 1.0, 2.0]]), torch.tensor([3], dtype=torch.int32)
    torch.ops.sgl_kernel.fast_topk(scores, out, lengths, None)
    assert out.tolist() == [[0, 2]]


@each_order
def test_beside_a_fake(order):
    log = run(*order, ALL_OURS, *["check_the_fake_gets_what_we_refuse()"] * 2, UPSTREAMS_OWN)
    assert log.count("the original sgl_kernel::fast_topk gets calls like this") == 1
    assert "from 1 to 2048" in log


def test_compiled_calls_give_eagers_result_before_and_after_upstream_loads():
    ours = "check_every_name_is_ours(compiled)"
    run(OURS, ours, THEIRS, ours, "check_the_fake_gets_what_we_refuse(compiled)")


@pytest.mark.parametrize(
    ("variables", "rotary"),
    [
        ({"DSA_KERNELS": "off"}, False),
        ({"DSA_KERNELS_TOPK": "0"}, True),
        ({"DSA_KERNELS": "of"}, False),
    ],
)
def test_a_switch_leaves_upstreams_ops_until_install(variables, rotary):
    whose = f"assert (topk_is_ours(), rotary_is_ours()) == (False, {rotary})"
    run(OURS, THEIRS, whose, "dsa_kernels.install()", ALL_OURS, **variables)


def test_an_op_that_only_shares_a_name_with_ours_is_left():
    other = "held = torch.library.Library('sgl_kernel', 'FRAGMENT')"
    log = run(other, "held.define('fast_topk(int n) -> ()')", OURS, path=())
    assert log.count("left sgl_kernel::fast_topk, whose arguments differ") == 1


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """In a package's folder, as upstream's is."""
    path = tmp_path_factory.mktemp("site") / "sgl_kernel" / "common_ops.so"
    path.parent.mkdir()
    (path.parent / "__init__.py").write_text(f"import ctypes; ctypes.CDLL({str(path)!r})")
    home = Path(torch.__file__).parent
    source = FAKES / "upstream_library.cc"
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{home}/include", f"-L{home}/lib", "-ltorch_cpu"]
    subprocess.run(["c++", source, *flags, "-o", path], check=True)
    return path


@without_upstream
@pytest.mark.parametrize(
    "load",
    [
        "sys.path.append(str(path.parents[1])); import sgl_kernel",
        "torch.ops.load_library(shutil.copy(path, elsewhere))",
        "ctypes.CDLL(path)",
        # It is no Python module, which shows only once it has loaded.
        "with contextlib.suppress(ImportError):\n"
        "    module_from_spec(spec_from_file_location('common_ops', path))",
    ],
    ids=["a later path", "load_library", "ctypes", "an extension"],
)
def test_upstreams_library_can_load_after_we_have_defined_its_names(library, load, tmp_path):
    run(
        "import contextlib, ctypes, pathlib, shutil",
        "from importlib.util import module_from_spec, spec_from_file_location",
        f"path, elsewhere = pathlib.Path({str(library)!r}), {str(tmp_path / 'any.so')!r}",
        OURS,
        "held = ops.fast_topk.default",
        load,
        "assert not ops.fast_topk.default._schema.is_mutable and topk_is_ours(held)",
        ALL_OURS,
        path=(),
    )


@without_upstream
def test_the_names_come_back_after_a_load_that_fails():
    with pytest.raises(OSError, match="missing"):
        torch.ops.load_library("missing.so")
    assert torch.ops.sgl_kernel.fast_topk.default._schema.name == "sgl_kernel::fast_topk"


@pytest.mark.gpu
@pytest.mark.skipif(not HAS_UPSTREAM, reason="sglang-kernel is not installed")
@each_order
def test_beside_the_real_wheel(order):
    checks = [ALL_OURS, "check_every_name_is_ours(compiled)", "check_the_real_wheel_works()"]
    log = run_python(SCRIPT, "cuda", *order, *checks, UPSTREAMS_OWN).stderr
    assert "dsa_kernels: left" not in log
    assert "gets calls like this" not in log
