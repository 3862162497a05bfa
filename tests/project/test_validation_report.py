"""`make validate` ends with one report, whatever became of its steps."""

import dsa_kernels
from benchmarks.validate import validate
from helpers import ROOT


def test_it_has_versions_and_times_beside_a_peer(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    times, report = tmp_path / "times.json", tmp_path / "new" / "report.md"
    benchmark = ["--device", "cpu", "--case", "decode 1x8K", "--json", str(times)]
    commands = {
        "The wheel": ["-m", "dsa_kernels", "info"],
        "Benchmark": ["-m", "benchmarks", *benchmark],
    }
    assert validate(commands, times, report)
    text = report.read_text()
    assert "| The wheel | ok |\n| Benchmark | ok |" in text
    assert "| Ours | PyTorch | Speedup |" in text
    assert "\n| decode 1x8K | " in text
    assert dsa_kernels.__version__ in text


def test_a_crash_is_reported_as_text_and_stops_nothing(tmp_path):
    times, report = tmp_path / "times.json", tmp_path / "report.md"
    times.write_text("an earlier run")
    commands = {
        "First": ["-c", r"import os; os.write(2, b'```\n# fault \xff'); os.kill(os.getpid(), 9)"],
        "Second": ["-c", "print('went on')"],
    }
    assert not validate(commands, times, report)
    text = report.read_text()
    assert "| First | FAILED with status -9 |\n| Second | ok |" in text
    assert "````text\n```\n# fault \ufffd\n````" in text
    assert "went on" in text
