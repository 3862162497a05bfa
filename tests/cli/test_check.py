"""`python -m dsa_kernels check`."""

import os
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import dsa_kernels
from dsa_kernels.__main__ import main
from dsa_kernels._bench.case import CPU_ELEMENTS
from dsa_kernels._cli import check, check_results
from dsa_kernels._cli.worker import Lost, Worker
from dsa_kernels._families import FAMILIES
from dsa_kernels._families.rotary import peers, samples
from helpers import ROOT
from helpers.backends import skip_unless_supported
from helpers.planted import one_wrong_bit, plant
from helpers.planted_check import AbortingSample, CaseWithBadPeers, IdleSample
from helpers.processes import FAKES, run_python

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
)


def test_the_command_proves_and_times_every_family(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"DSA_KERNELS_CHECK": "0", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    done = run_python("-m", "dsa_kernels", "check", **settings)
    lines = done.stdout.splitlines()
    assert dsa_kernels.__version__ in lines[0] and lines[-1].startswith("PASSED")
    for family in FAMILIES:
        assert f"cpu: {family}: ok" in done.stderr
        results, *times = [line for line in lines if line.startswith(f"  {family} ")]
        assert " ok: " in results
        assert times and all("ours " in line and "torch " in line for line in times)
        assert all("as fast as" in line or "IS FASTER" in line for line in times)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_timed_beside_pytorch_on_any_device(family):
    cases = FAMILIES[family].timed_cases
    assert all({"ours", "torch"} <= case.contenders.keys() for case in cases)
    assert any(case.elements <= CPU_ELEMENTS for case in cases)


@on_each_device
@pytest.mark.parametrize("family", FAMILIES)
def test_a_wrong_value_must_be_reported_and_a_wrong_bit_is_found(family, device):
    skip_unless_supported(family, device)
    record = FAMILIES[family].samples
    assert record.wrong_value.is_wild
    assert check_results.fault_of(record.wrong_value, device) is None
    assert check_results.fault_of(record.quick[0], device) is None
    with plant(family, one_wrong_bit):
        assert ", wrong " in check_results.fault_of(record.quick[0], device)


def test_a_missing_report_and_a_false_one_are_faults(monkeypatch):
    silent = IdleSample("in_place", torch.bfloat16, 5, 3, is_wild=True)
    assert "no wrong value was reported" in check_results.fault_of(silent, "cpu")
    wild = samples.SAMPLES.wrong_value.tensors(torch.Generator())
    monkeypatch.setattr(samples.RotarySample, "tensors", lambda *_: wild)
    valid = replace(samples.SAMPLES.wrong_value, is_wild=False)
    assert "valid input was reported" in check_results.fault_of(valid, "cpu")


@pytest.fixture
def check_rotary(monkeypatch, capsys):
    """Runs the command on the CPU with one family, and the given samples and timed cases."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    monkeypatch.setattr(check, "_devices", lambda: {"cpu": "a CPU"})
    monkeypatch.setattr(check, "FAMILIES", {"rotary": FAMILIES["rotary"]})

    def run(launches, cases, *options):
        monkeypatch.setattr(samples, "SAMPLES", replace(samples.SAMPLES, launches=launches))
        monkeypatch.setattr(peers, "CASES", cases)
        return main(["check", *options]), capsys.readouterr().out

    return run


def test_a_wrong_result_and_a_crash_fail_it_and_are_named(check_rotary):
    shape = "in_place", torch.bfloat16, 5, 3
    status, report = check_rotary([IdleSample(*shape), AbortingSample(*shape)], peers.CASES)
    assert status == 1
    assert "wrong q, k after IdleSample(" in report
    assert "during AbortingSample(" in report and "crashed: status -6 last words" in report
    assert "Microseconds" not in report
    assert report.splitlines()[-1].startswith("FAILED: rotary on cpu")


def test_no_peer_can_fail_it_or_stall_it(check_rotary):
    status, report = check_rotary([], [CaseWithBadPeers(peers.GQA, 2)], "--peer-seconds", "5")
    assert status == 0
    assert "torch IS FASTER" in report and "idle wrong" in report
    assert "raising failed (rotary): ZeroDivisionError" in report
    assert "crashing failed (rotary): the process crashed: status 9" in report
    assert "compiling failed (rotary): no answer in 5 s. It may be compiling" in report
    assert "missing" not in report


UPSTREAMS_OP_AS_A_PEER = """
import torch
from dsa_kernels._bench.case import Contender
from dsa_kernels._bench.measure import measure
from dsa_kernels._families.rotary import peers

def bind(_, w):
    return lambda: torch.ops.sgl_kernel.rotary_embedding(w.positions, w.q, w.k, 128, w.cache, True)

case = peers.RotaryCase(peers.GQA, 2)
for module in ("sgl_kernel", "dsa_kernels"):
    case.contenders["timed"] = Contender(module, bind)
    print(measure(case, "timed", case.workload("cpu"), "cpu").status)
"""


def test_a_peer_runs_upstreams_own_kernel_and_not_our_override():
    """The fake's kernel computes nothing."""
    assert run_python("-c", UPSTREAMS_OP_AS_A_PEER, path=[FAKES]).stdout.split() == ["wrong", "ok"]


def test_a_device_that_runs_nothing_is_a_fault(check_rotary, monkeypatch):
    monkeypatch.setattr(check, "_devices", lambda: {"cuda:99": "a GPU"})
    status, report = check_rotary([], [])
    assert status == 1
    assert "not supported: torch sees no GPU" in report and "runs nothing on cuda:99" in report


def test_a_lost_call_ends_what_it_started():
    worker = Worker()
    compiler = worker.call(120, subprocess.getoutput, "sleep 600 >/dev/null 2>&1 & echo $!")
    with pytest.raises(Lost, match="no answer"):
        worker.call(0.1, time.sleep, 600)
    status = Path(f"/proc/{compiler}/status")
    for _ in range(100):
        if not status.exists() or "zombie" in status.read_text():
            return
        time.sleep(0.1)
    pytest.fail("the compiler is still running")
