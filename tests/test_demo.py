import subprocess
import sys

import pytest
import torch

from dsa_kernels import _demo, _info, _saved_scores
from dsa_kernels.__main__ import main

SCORES = torch.randn(4, 300, generator=torch.Generator().manual_seed(0))
LENGTHS = torch.tensor([300, 0, 5, 200])


@pytest.fixture
def save(tmp_path):
    def save(content):
        torch.save(content, tmp_path / "scores.pt")
        return tmp_path / "scores.pt"

    return save


def test_the_module_checks_and_times_a_decode_step():
    done = subprocess.run([sys.executable, "-m", "dsa_kernels"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for words in ("backend", "64 x 131,072", "equal to the reference", "torch.topk"):
        assert words in done.stdout


@pytest.mark.gpu
def test_the_demo_prefers_the_gpu(capsys):
    assert main([]) == 0
    assert torch.cuda.get_device_name() in capsys.readouterr().out


def test_info_prints_the_report(capsys):
    assert main(["info"]) == 0
    assert capsys.readouterr().out == _info.report() + "\n"


def test_a_wrong_result_fails_and_is_not_timed(save, capsys, monkeypatch):
    monkeypatch.setattr(_demo, "topk_transform_paged", lambda *arguments: arguments[3].zero_())
    assert main(["--scores", str(save(SCORES))]) == 1
    output = capsys.readouterr().out
    assert "WRONG: 4 of 4 rows" in output
    assert "torch.topk" not in output


SAVED_FORMS = {
    "plain": (SCORES, SCORES),
    "one row": (SCORES[1], SCORES[1:2]),
    "batch of queries": (SCORES.view(2, 2, 300), SCORES),
    "transposed": (SCORES.T.contiguous().T, SCORES),
    "column slice": (SCORES[:, 1:200], SCORES[:, 1:200]),
    "every other column": (SCORES[:, ::2], SCORES[:, ::2]),
    "parameter": (torch.nn.Parameter(SCORES), SCORES),
    "bfloat16": (SCORES.bfloat16(), SCORES.bfloat16()),
    "float64": (SCORES.double(), SCORES),
    "float8": (SCORES.to(torch.float8_e4m3fn), SCORES.to(torch.float8_e4m3fn).float()),
    "dict": ({"step": 3, "weights": SCORES * 2, "logits": SCORES}, SCORES),
    "nested": ({"layers": [{"x": SCORES, "ids": torch.arange(4)}]}, SCORES),
}


@pytest.mark.parametrize(("content", "rows"), SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_scores_as_users_save_them(save, capsys, content, rows):
    file = save(content)
    scores, lengths = _saved_scores.load(file, None)
    assert (scores.dtype, lengths) == (rows.dtype, None)
    assert torch.equal(scores, rows)
    assert main(["--scores", str(file), "-k", "16"]) == 0
    assert "equal to the reference" in capsys.readouterr().out


def test_a_key_picks_scores_and_the_lengths_beside_them(save):
    file = save({"a": {"scores": -SCORES}, "b": {"scores": SCORES, "seq_lens": LENGTHS}})
    scores, lengths = _saved_scores.load(file, "b.scores")
    assert torch.equal(scores, SCORES)
    assert lengths.tolist() == LENGTHS.tolist()
    assert _saved_scores.load(file, "a.scores")[1] is None
    assert main(["--scores", str(file), "--key", "b.scores"]) == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"step": 3}, "holds no tensor"),
        ([SCORES, SCORES], "with --key: ['0', '1']"),
        (SCORES.long(), "must be floating point, but are torch.int64"),
        (SCORES[:0], "have shape [0, 300]"),
        (SCORES[0, 0], "have shape []"),
        (SCORES.to_sparse(), "dense"),
        (torch.nn.Linear(2, 2), "holds only tensors"),
        ({"scores": SCORES, "lengths": LENGTHS[:3]}, "for each of the 4 rows"),
        ({"scores": SCORES, "lengths": LENGTHS + 1}, "reaches 301, past the 300 columns"),
    ],
)
def test_unusable_content_is_explained(save, capsys, content, message):
    assert main(["--scores", str(save(content))]) == 2
    assert message in capsys.readouterr().err


def test_unusable_files_are_explained(tmp_path, save, capsys):
    (tmp_path / "text").write_text("1.0 2.0 3.0")
    (tmp_path / "cut").write_bytes(save(SCORES).read_bytes()[:-100])
    for name, message in [
        ("missing", "No such file"),
        (".", "Is a directory"),
        ("text", "not a file from torch.save"),
        ("cut", "not a file from torch.save"),
    ]:
        assert main(["--scores", str(tmp_path / name)]) == 2
        assert message in capsys.readouterr().err


def test_k_out_of_range_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["-k", "2049"])
    assert "-k must be from 1 to 2048" in capsys.readouterr().err
