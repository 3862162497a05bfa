"""The files that `python -m dsa_kernels --scores` reads."""

import argparse
import os
import re
import sys

import numpy as np
import pytest
import torch

from dsa_kernels.__main__ import main
from dsa_kernels._cli import saved_scores
from dsa_kernels._cli.saved_scores import load
from helpers import ROOT

SCORES = torch.randn(4, 300, generator=torch.Generator().manual_seed(0))
DRAFTS = SCORES.view(2, 2, 300)
LENGTHS = [300, 0, 5, 200]


@pytest.fixture
def save(tmp_path):
    def save(content, suffix=".pt"):
        file = tmp_path / f"scores{suffix}"
        if suffix == ".npy":
            np.save(file, content)
        elif suffix == ".npz":
            np.savez_compressed(file, **content)
        elif suffix == ".safetensors":
            pytest.importorskip("safetensors.torch").save_file(content, file)
        else:
            torch.save(content, file)
        return file

    return save


@pytest.fixture
def run(capsys):
    def run(file, *options, status=0):
        assert main(["--scores", str(file), "-k", "16", *options]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


SAVED_FORMS = {
    "plain": (SCORES, SCORES),
    "one row": (SCORES[1], SCORES[1:2]),
    "batch of queries": (SCORES.view(2, 2, 300), SCORES),
    "transposed": (SCORES.T.contiguous().T, SCORES),
    "column slice": (SCORES[:, 1:200], SCORES[:, 1:200]),
    "every other column": (SCORES[:, ::2], SCORES[:, ::2]),
    "shared rows": (SCORES[:1].expand(4, -1), SCORES[[0] * 4]),
    "parameter": (torch.nn.Parameter(SCORES), SCORES),
    "bfloat16": (SCORES.bfloat16(), SCORES.bfloat16()),
    "float64": (SCORES.double(), SCORES),
    "float8": (SCORES.to(torch.float8_e4m3fn), SCORES.to(torch.float8_e4m3fn).float()),
    "dict": ({"step": 3, "weights": SCORES * 2, "logits": SCORES}, SCORES),
    "nested": ({"layers": [{"x": SCORES, "ids": torch.arange(4)}]}, SCORES),
}


@pytest.mark.parametrize(("content", "rows"), SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_scores_as_users_save_them(save, run, content, rows):
    file = save(content)
    saved = load(file)
    assert (saved.scores.dtype, saved.lengths, saved.starts) == (rows.dtype, None, None)
    assert torch.equal(saved.scores, rows) and saved.scores.is_contiguous()
    assert "equal to the reference" in run(file)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".pt"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8", ">f2"])
def test_numpy_scores(save, suffix, order, dtype):
    array = SCORES.numpy().astype(dtype, order=order)
    saved = load(save({"arr_0": array, "scale": 0.5} if suffix == ".npz" else array, suffix))
    assert torch.equal(saved.scores, SCORES.half() if dtype == ">f2" else SCORES)
    assert any("ranked as torch.float32" in note for note in saved.notes) == ("f8" in dtype)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".pt"])
def test_each_format_keeps_windows_and_names_the_rest(save, run, suffix):
    integers = {"context_lens": [9, 0, 5, 200], "row_starts": [1, 2, 3, 4], "step": [7]}
    file = save({"logits": SCORES, **{n: torch.tensor(v) for n, v in integers.items()}}, suffix)
    saved = load(file)
    assert torch.equal(saved.scores, SCORES)
    assert (saved.lengths.tolist(), saved.starts.tolist()) == ([9, 0, 5, 200], [1, 2, 3, 4])
    output = run(file)
    for words in ("lengths from 'context_lens'", "starts from 'row_starts'", "unused    'step'\n"):
        assert words in output


def test_arrays_that_numpy_1_pickled(tmp_path):
    file = tmp_path / "old.pt"
    content = {"scores": SCORES.numpy(), "lengths": np.int64(7)}
    torch.save(content, file, _use_new_zipfile_serialization=False)
    file.write_bytes(file.read_bytes().replace(b"numpy._core.", b"numpy.core."))
    assert torch.equal(load(file).scores, SCORES)
    assert load(file).lengths.tolist() == [7] * 4


@pytest.mark.parametrize(
    "lengths",
    [
        LENGTHS,
        tuple(LENGTHS),
        [[length] for length in LENGTHS],
        [300, -4, 5, 200],
        list(np.array(LENGTHS)),
        list(torch.tensor(LENGTHS)),
        *(np.array(LENGTHS, dtype) for dtype in ("i8", ">i4", "u2", ">u8")),
        *(torch.tensor(LENGTHS, dtype=dtype) for dtype in (torch.int16, torch.uint32)),
    ],
)
def test_lengths_of_any_integer_type(save, lengths):
    saved = load(save({"scores": SCORES, "lengths": lengths}))
    assert (saved.lengths.dtype, saved.lengths.tolist()) == (torch.int32, LENGTHS)


def test_every_name_is_read_and_documented(save):
    page = (ROOT / "docs/own-scores.md").read_text()
    documented = [
        re.findall(r"`(\w+)`", re.search(rf"(?m)^\| {row}[^|]*\| (`[^|]*)", page)[1])
        for row in ("Starts", "Lengths, counted", "Ends")
    ]
    starts, lengths, ends = map(tuple, documented)
    assert starts == saved_scores.START_NAMES
    assert lengths[:2] + ends + lengths[2:] == saved_scores.LENGTH_NAMES
    for name in starts + lengths + ends:
        expected = 200 if name in starts else 100
        assert load(save({"scores": SCORES, name: 100})).lengths.tolist() == [expected] * 4


WINDOWS = {
    "last draft": (DRAFTS, {"seq_lens": [300, 7]}, [299, 300, 6, 7], None),
    "last draft, a column": (DRAFTS, {"seq_lens": [[300], [7]]}, [299, 300, 6, 7], None),
    "padding request": (DRAFTS, {"seq_lens": [1, 0]}, [0, 1, 0, 0], None),
    "one request": (SCORES[None], {"seq_lens": [9]}, [6, 7, 8, 9], None),
    "one number for drafts": (DRAFTS, {"seq_lens": 9}, [8, 9, 8, 9], None),
    "one draft": (SCORES[:, None], {"seq_lens": LENGTHS}, LENGTHS, None),
    "each draft": (DRAFTS, {"seq_lens": [[1, 5], [9, 2]]}, [1, 5, 9, 2], None),
    "each draft, flat": (DRAFTS, {"seq_lens": LENGTHS}, LENGTHS, None),
    "each draft, flat scores": (SCORES, {"seq_lens": [[1, 5], [9, 2]]}, [1, 5, 9, 2], None),
    "next_n": (SCORES, {"seq_lens": [300, 7], "next_n": 2}, [299, 300, 6, 7], None),
    "drafts share a start": (DRAFTS, {"ks": [0, 5], "ke": [9, 8]}, [8, 9, 2, 3], [0, 0, 5, 5]),
    "starts alone": (SCORES, {"starts": [0, 1, 2, 300]}, [300, 299, 298, 0], [0, 1, 2, 300]),
    "no starts": (SCORES, {"lengths": LENGTHS, "row_starts": None}, LENGTHS, None),
    "regrouped": (SCORES.view(2, 2, 3, 100), {"lengths": [[7] * 6] * 2}, [7] * 12, None),
}


@pytest.mark.parametrize(("scores", "beside", "lengths", "starts"), WINDOWS.values(), ids=WINDOWS)
def test_windows(save, run, scores, beside, lengths, starts):
    file = save({"scores": scores, **beside})
    saved = load(file)
    assert saved.lengths.tolist() == lengths
    assert (None if saved.starts is None else saved.starts.tolist()) == starts
    assert saved.unused == [name for name, value in beside.items() if value is None]
    assert "equal to the reference" in run(file)


@pytest.mark.parametrize(
    "beside",
    [
        {"seq_lens": [300], "seqlens_expanded": LENGTHS},
        {"seq_lens": [6] * 4, "lengths": LENGTHS},
        {"seq_len": 300, "ke": LENGTHS},
    ],
)
def test_the_first_name_that_fits_is_read(save, beside):
    saved = load(save({"logits": SCORES, **beside}))
    assert (saved.lengths.tolist(), saved.unused) == (LENGTHS, list(beside)[:1])


def test_a_key_picks_scores_and_the_lengths_beside_them(save, run):
    file = save({"a": {"scores": -SCORES}, "b": {"scores": SCORES, "seq_lens": LENGTHS}})
    saved = load(file, "b.scores")
    assert torch.equal(saved.scores, SCORES)
    assert saved.lengths.tolist() == LENGTHS
    output = run(file, "--key", "a.scores")
    assert "every row is whole" in output
    assert "unused    'b.scores', 'b.seq_lens'\n" in output


def test_options_pick_lengths_and_starts(save, run):
    file = save((torch.arange(100.0)[None], torch.tensor([20]), [90]))
    assert "unused    '1', '2'\n" in run(file)
    assert "positions [4, 5, " in run(file, "--lengths", "1")
    assert "row 0 end at column 110" in run(file, "--lengths", "1", "--starts", "2", status=2)
    assert "with --starts: ['0', '1', '2']" in run(file, "--starts", "3", status=2)


def test_names_from_the_file_are_printed_as_text(save, run):
    name, escaped = "\x1b[2J\ncheck", r"\x1b[2J\ncheck"
    others = {"label": "text", "none": np.zeros(0), "words": np.array(["a"])}
    outputs = [
        run(save({name: {"scores": SCORES, "lengths": 5, **others}})),
        run(save({name: SCORES, "b": SCORES}), status=2),
        run(save({name: 3}), status=2),
        run(save({name: {"scores": SCORES, "lengths": [1]}}), status=2),
    ]
    assert all(escaped in output and "\x1b" not in output for output in outputs)
    assert all(f"{escaped}.{other}'" in outputs[0] for other in others)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"step": 3}, "holds no tensor or array of numbers, only {'step': 'int'}"),
        ([SCORES, SCORES], "with --key: ['0', '1']"),
        ({"scores": SCORES, "logits": SCORES}, "with --key: ['scores', 'logits']"),
        ({"a.b": SCORES, "a": {"b": SCORES}}, "two of its entries have the name 'a.b'"),
        (SCORES.long(), "must be floating point, but are torch.int64"),
        (SCORES[:0], "have shape [0, 300]"),
        (SCORES[0, 0], "have shape []"),
        (SCORES.to_sparse(), "dense"),
        (argparse.Namespace(scores=SCORES), "holds only tensors"),
    ],
)
def test_unusable_content_is_explained(save, run, content, message):
    assert message in run(save(content), status=2)


@pytest.mark.parametrize(
    ("beside", "message"),
    [
        ({"lengths": LENGTHS[:3]}, "for each of the 4 rows"),
        ({"lengths": LENGTHS[:2]}, "[requests, drafts, keys]"),
        ({"lengths": [0, 301, 0, 0]}, "row 1 end at column 301, outside the 300 columns"),
        ({"lengths": 301, "starts": 1}, "'lengths' makes row 0 end at column 302"),
        ({"seq_lens": 2**32 + 5}, "column 4294967301"),
        ({"lengths": np.full(4, 2**63, "u8")}, f"column {2**63}"),
        ({"lengths": 2.5}, "must hold integers"),
        ({"lengths": [True] * 4}, "must hold integers"),
        ({"lengths": "300"}, "must be an integer"),
        ({"lengths": [[1, 2], [3]]}, "must be an integer"),
        ({"lengths": torch.tensor(LENGTHS).to_sparse()}, "dense"),
    ],
)
def test_unusable_windows_are_explained(save, run, beside, message):
    assert message in run(save({"scores": SCORES, **beside}), status=2)


@pytest.mark.parametrize(
    ("name", "value", "option", "reason"),
    [
        ("row_starts", [0, 0, -1, 0], "--starts", "makes row 2 start at column -1"),
        ("starts", 301, "--starts", "makes row 0 start at column 301"),
        ("starts", 296, "--starts", "makes row 0 end at column 301"),
        ("ks", torch.ones(4, 128), "--starts", "must hold integers"),
        ("ke", 301, "--lengths", "makes row 0 end at column 301"),
        ("seqlens_expanded", "all", "--lengths", "must be an integer"),
        ("next_n", 3, None, "must be one number that divides the 4 rows"),
    ],
)
def test_an_unusable_guess_is_left_out_aloud(save, run, name, value, option, reason):
    file = save({"scores": SCORES, "context_lens": 5, name: value})
    saved = load(file)
    assert (saved.lengths.tolist(), saved.starts, saved.unused) == ([5] * 4, None, [name])
    assert f"LEFT OUT: {name!r} {reason}" in run(file)
    if option:
        assert f"{name!r} {reason}" in run(file, option, name, status=2)


def test_transposed_lengths_are_refused(save, run):
    file = save({"scores": torch.zeros(2, 3, 9), "lengths": torch.ones(3, 2).int()})
    assert "6 rows, [2, 3], but has shape [3, 2]" in run(file, status=2)


@pytest.mark.parametrize(
    ("suffix", "message"),
    [(".pt", "from torch.save"), (".npz", "whole NumPy"), (".safetensors", "whole safetensors")],
)
def test_unusable_files_are_explained(save, run, suffix, message):
    file = save({"scores": SCORES}, suffix)
    for damaged in (file.read_bytes()[:-100], b"1.0 2.0 3.0", b""):
        file.write_bytes(damaged)
        assert message in run(file, status=2)
    file.unlink()
    assert "No such file" in run(file, status=2)
    file.mkdir()
    assert "Is a directory" in run(file, status=2)


def test_a_missing_package_is_named(save, run, monkeypatch):
    file = save(SCORES.numpy(), ".npy")
    monkeypatch.setitem(sys.modules, "numpy", None)
    assert "pip install numpy" in run(file, status=2)


class MakesAFolder:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


@pytest.mark.parametrize("suffix", [".pt", ".npy", ".npz"])
def test_a_file_runs_no_code(tmp_path, save, run, suffix):
    content = {"scores": SCORES.numpy(), "x": np.array([MakesAFolder(tmp_path / "ran")])}
    message = run(save(content, suffix), status=2)
    assert ("holds only tensors" if suffix == ".pt" else "numpy.savez") in message
    assert not (tmp_path / "ran").exists()
