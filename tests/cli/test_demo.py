import subprocess
import sys

import pytest
import torch

from dsa_kernels.__main__ import main
from dsa_kernels._cli import demo, info, layer_demo
from helpers.planted import plant

SCORES = torch.randn(4, 300, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def save(tmp_path):
    def save(content):
        torch.save(content, tmp_path / "scores.pt")
        return tmp_path / "scores.pt"

    return save


def test_the_module_checks_and_times_a_whole_layer():
    done = subprocess.run([sys.executable, "-m", "dsa_kernels"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    timed = [line.split()[0] for line in done.stdout.splitlines() if " us " in line]
    assert timed == ["store", "select", "attend"]


@pytest.mark.parametrize(
    ("family", "stage"), [("quantize", "store"), ("indexer", "select"), ("attention", "attend")]
)
def test_a_wrong_stage_fails_and_nothing_is_timed(family, stage, capsys, monkeypatch):
    monkeypatch.setattr(layer_demo, "best_device", lambda family: ("cpu", ""))
    monkeypatch.setattr(layer_demo, "KEYS", 128)
    with plant(family, lambda output: output.view(torch.uint8).zero_()):
        assert not layer_demo.run(8)
    output = capsys.readouterr().out
    assert f"WRONG: {stage}" in output and " us " not in output


@pytest.mark.gpu
def test_the_demo_prefers_the_gpu(capsys):
    assert main([]) == 0
    assert torch.cuda.get_device_name() in capsys.readouterr().out


def test_info_prints_the_report(capsys):
    assert main(["info"]) == 0
    assert capsys.readouterr().out == info.report() + "\n"


def test_a_wrong_result_fails_and_is_not_timed(save, capsys, monkeypatch):
    monkeypatch.setattr(demo, "topk_transform_paged", lambda *arguments: arguments[3].zero_())
    assert main(["--scores", str(save(SCORES))]) == 1
    output = capsys.readouterr().out
    assert "WRONG: 4 of 4 rows" in output
    assert "torch.topk" not in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-k 2049", "-k must be from 1 to 2048"),
        ("-k 0", "-k must be from 1 to 2048"),
        ("info --scores x", "info does not take --scores"),
        ("info -k 2048 --key x", "info does not take --key, -k"),
        ("check -k 5", "check does not take -k"),
        ("check --peer-seconds 0", "--peer-seconds must be from 1 to 86400"),
        ("--peer-seconds 5", "--peer-seconds is for check"),
        ("--key x", "--key needs --scores"),
        ("--lengths x", "--lengths needs --scores"),
        ("--starts x", "--starts needs --scores"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert message in capsys.readouterr().err


def test_the_winners_come_from_the_saved_window(save, capsys):
    file = save({"scores": torch.arange(100.0), "starts": 10, "lengths": 20})
    assert main(["--scores", str(file), "-k", "3"]) == 0
    assert "positions [17, 18, 19]" in capsys.readouterr().out


@pytest.fixture
def run_at_a_cost(save, capsys, monkeypatch):
    """Runs the demo on a clock by which torch.topk costs 1 a score, and `call_cost` a call."""

    def run(call_cost, **windows):
        given = []

        def microseconds(calls, device):
            batches = [call.func.__self__ for call in calls if hasattr(call, "func")]
            given.append(batches)
            return sum(batch.numel() + call_cost for batch in batches) or 10.0

        monkeypatch.setattr(demo, "microseconds", microseconds)
        assert main(["--scores", str(save({"scores": SCORES, **windows})), "-k", "16"]) == 0
        return capsys.readouterr().out, given[1:]

    return run


def test_torch_gets_the_windows_that_we_read(run_at_a_cost):
    output, (batches, *_) = run_at_a_cost(0, lengths=[20, 16, 290, 20], starts=[7, 0, 10, 0])
    short, long = (batch.cpu() for batch in batches)
    assert torch.equal(short, torch.stack([SCORES[0, 7:27], SCORES[3, :20]]))
    assert torch.equal(long, SCORES[2:3, 10:])
    assert "torch.topk 330.0 us (33.0x)" in output
    assert "the 330 scores of the 3 row(s) longer than k; torch.topk in 2 call(s)\n" in output


@pytest.mark.parametrize(
    ("call_cost", "time", "work"),
    [
        (0, "350.0", "3 call(s)\n"),
        (100, "560.0", "2 call(s), padded to 360 "),
        (1000, "1,900.0", "1 call(s), padded to 900 "),
    ],
)
def test_padding_counts_only_where_it_helps_torch(run_at_a_cost, call_cost, time, work):
    output, _ = run_at_a_cost(call_cost, lengths=[20, 30, 300, -1])
    assert f"torch.topk {time} us" in output
    assert f"the 350 scores of the 3 row(s) longer than k; torch.topk in {work}" in output


def test_rows_that_we_do_not_read_are_not_compared(save, capsys):
    assert main(["--scores", str(save(SCORES)), "-k", "300"]) == 0
    output = capsys.readouterr().out
    assert "no row is longer than k" in output
    assert "torch.topk" not in output
