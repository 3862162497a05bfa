"""The report behind `python -m dsa_kernels info`."""

import mmap
import sys
from types import SimpleNamespace

import pytest
import torch

from dsa_kernels import _families
from dsa_kernels._cli import info
from dsa_kernels._runtime import faults, library


def line(label):
    (found,) = (each for each in info.report().splitlines() if each.startswith(f"{label}  "))
    return found.removeprefix(label).strip()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The only installed packages: outlines of SGLang and vLLM, and our entry points."""
    for path, text in {
        "sglang/__init__.py": "raise RuntimeError('the report must not import SGLang')",
        "sglang/srt/plugins/hook_registry.py": "class HookRegistry: ...",
        "sglang/srt/distributed/parallel_state.py": "def initialize_model_parallel(): ...",
        "sglang-1.0.1.dist-info/METADATA": "Name: sglang\nVersion: 1.0.1\n",
        "vllm/__init__.py": "raise RuntimeError('the report must not import vLLM')",
        "vllm-0.35.0.dist-info/METADATA": "Name: vllm\nVersion: 0.35.0\n",
        "dsa_kernels-9.dist-info/METADATA": "Name: dsa-kernels\nVersion: 9\n",
        "dsa_kernels-9.dist-info/entry_points.txt": (
            "[sglang.srt.plugins]\ndsa_kernels = dsa_kernels.integrations.sglang.plugin:register\n"
            "[vllm.general_plugins]\ndsa_kernels = dsa_kernels.integrations.vllm.plugin:register\n"
        ),
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    info.report()  # Imports whatever it needs while the real path is there.
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delitem(sys.modules, "sglang", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.delenv("DSA_KERNELS", raising=False)
    monkeypatch.delenv("SGLANG_PLUGINS", raising=False)
    monkeypatch.delenv("VLLM_PLUGINS", raising=False)
    return tmp_path


def test_names_the_build_and_torch(monkeypatch):
    monkeypatch.setattr(library, "targets", ["gfx942", "gfx950"])
    assert line("platform") == library.platform
    assert line("targets").startswith("gfx942, 48 KiB")
    assert "gfx950, 128 KiB" in info.report()
    assert line("torch").startswith(torch.__version__)


def test_lists_every_mapped_gpu_runtime(tmp_path):
    paths = [tmp_path / "libamdhip64.so.7", tmp_path / "a b" / "libamdhip64.so.6"]
    mappings = []
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"x")
        with path.open("r+b") as file:
            mappings.append(mmap.mmap(file.fileno(), 0))
    assert [info.report().count(str(path)) for path in paths] == [1, 1]


@pytest.mark.parametrize(
    ("variables", "verdict"),
    [
        ({}, "will use dsa-kernels"),
        ({"SGLANG_PLUGINS": "other, dsa_kernels"}, "will use dsa-kernels"),
        ({"SGLANG_PLUGINS": "other"}, "SGLANG_PLUGINS does not list dsa_kernels"),
        ({"DSA_KERNELS": "off"}, "will not use dsa-kernels: DSA_KERNELS=off"),
        ({"DSA_KERNELS": "0"}, "will not use dsa-kernels: DSA_KERNELS=off"),
        ({"DSA_KERNELS": "of"}, "false, no, but is 'of'"),
    ],
)
def test_follows_the_settings_that_sglang_reads(site, monkeypatch, variables, verdict):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert line("SGLang").endswith(verdict)


@pytest.mark.parametrize(
    ("variables", "verdict"),
    [
        ({"DSA_KERNELS_ROTARY": "off"}, "0.35.0 will use dsa-kernels"),
        ({"VLLM_PLUGINS": "other,dsa_kernels"}, "will use dsa-kernels"),
        ({"VLLM_PLUGINS": "other, dsa_kernels"}, "VLLM_PLUGINS does not list dsa_kernels"),
        ({"VLLM_PLUGINS": ""}, "VLLM_PLUGINS does not list dsa_kernels"),
        ({"DSA_KERNELS": "off"}, "will not use dsa-kernels: DSA_KERNELS=off"),
        ({"DSA_KERNELS_TOPK": "no"}, "will not use dsa-kernels"),  # It has no other route.
        ({"DSA_KERNELS_LOG_SECONDS": "x"}, "but is 'x'"),
    ],
)
def test_follows_the_settings_that_vllm_reads(site, monkeypatch, variables, verdict):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert line("vLLM").endswith(verdict)


def test_says_why_a_server_has_no_route_left(site, monkeypatch):
    monkeypatch.setenv("DSA_KERNELS_TOPK", "no")
    _, reasons = info.report().split("0.35.0 will not use dsa-kernels\n")
    assert " topk: DSA_KERNELS_TOPK=off\n" in reasons


def test_names_a_family_that_is_switched_off(site, monkeypatch):
    monkeypatch.setenv("DSA_KERNELS_ROTARY", "0")
    assert line("SGLang").endswith("will use dsa-kernels")
    assert info.report().count("but not rotary: DSA_KERNELS_ROTARY=off") == 1


def test_names_a_family_that_a_gpu_does_not_support(site, monkeypatch):
    assert "none is visible here" in info.report()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(info, "_gpu", str)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    gpus = [SimpleNamespace(major=major, minor=0) for major in (9, 8)]
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda gpu: gpus[gpu.index])
    refusals = {("rotary", torch.device("cuda", 1)): "it has no code"}
    monkeypatch.setattr(_families, "why_unsupported", lambda *asked: refusals.get(asked))
    assert "but not rotary: it has no code" in info.report()
    waiting = "it has run in a real engine only on sm90, so it waits for DSA_KERNELS_UNTRIED=on"
    assert f"but not indexer, attention, stores, deterministic_mode: {waiting}" in info.report()
    assert "but not topk" not in info.report()
    assert "none is visible here" not in info.report()
    monkeypatch.setenv("DSA_KERNELS_UNTRIED", "on")
    assert "waits for" not in info.report()


def test_a_checked_version_does_not_vouch_for_other_code(site):
    assert "but not indexer: its code differs from the nearest checked release" in info.report()
    assert info.report().count("but not any kernel on several ranks") == 1  # The outline of vLLM.


@pytest.mark.parametrize(
    ("mode", "setting"), [("raise", " is not set"), ("wait", "=1"), ("count", "=0")]
)
def test_states_what_becomes_of_a_wrong_value(mode, setting):
    with faults.mode(mode):
        assert line("wrong values").endswith(f"(DSA_KERNELS_CHECK{setting})")


@pytest.mark.parametrize(
    ("missing", "verdict"),
    [
        ("sglang-1.0.1.dist-info", "not installed"),
        ("sglang/srt", "it has no plugin hook, which came in 0.5.11"),
        ("dsa_kernels-9.dist-info", "our entry point is not installed"),
    ],
)
def test_says_what_is_missing(site, missing, verdict):
    (site / missing).rename(site / "removed")
    assert line("SGLang").endswith(verdict)


def test_a_gpu_without_code_is_reported_and_not_raised(site, monkeypatch):
    def refuse(*_):
        raise RuntimeError("dsa_kernels: this wheel has code for sm90, but A100 is sm80")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "A100")
    monkeypatch.setattr(library, "device_shared_bytes", refuse)
    monkeypatch.setattr(_families, "why_unsupported", refuse)
    assert "A100 is sm80" in line("GPUs")
    assert line("SGLang").endswith("this wheel cannot run on the GPUs above")


@pytest.mark.gpu
def test_describes_the_gpu():
    assert line("GPUs").startswith(f"0: {torch.cuda.get_device_name(0)}, ")
    assert line("GPUs").endswith("KiB of shared memory for top-k")
    assert line("GPU runtimes") != "none"
