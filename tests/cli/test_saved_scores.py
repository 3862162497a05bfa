"""The files that `python -m dsa_kernels --scores` reads."""

import argparse
import os
import sys

import numpy as np
import pytest
import torch

from dsa_kernels.__main__ import main
from dsa_kernels._cli.saved_scores import load

SCORES = torch.randn(4, 300, generator=torch.Generator().manual_seed(0))
CUBE = SCORES.view(2, 2, 300)  # Tokens, heads and keys.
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
    "dict": ({"weights": SCORES * 2, "scores": SCORES, "model": "glm", "causal": True}, SCORES),
    "nested": ({"layers": [{"x": SCORES, "scale": torch.tensor(0.5)}]}, SCORES),
}


@pytest.mark.parametrize(("content", "rows"), SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_scores_as_users_save_them(save, run, content, rows):
    file = save(content)
    saved = load(file)
    assert (saved.scores.dtype, saved.starts) == (rows.dtype, None)
    assert saved.lengths.tolist() == [rows.shape[1]] * len(rows)
    assert torch.equal(saved.scores, rows) and saved.scores.is_contiguous()
    assert "equal to the reference" in run(file)


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8", ">f2"])
def test_numpy_scores(save, suffix, order, dtype):
    array = SCORES.numpy().astype(dtype, order=order)
    saved = load(save({"arr_0": array, "scale": 0.5} if suffix == ".npz" else array, suffix))
    assert torch.equal(saved.scores, SCORES.half() if dtype == ">f2" else SCORES)
    assert any("ranked as torch.float32" in note for note in saved.notes) == ("f8" in dtype)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".pt"])
def test_each_format_keeps_windows_and_names_the_rest(save, run, suffix):
    integers = {"lengths": [9, 0, 5, 200], "starts": [1, 2, 3, 4], "step": [7]}
    file = save({"logits": SCORES, **{n: torch.tensor(v) for n, v in integers.items()}}, suffix)
    saved = load(file)
    assert torch.equal(saved.scores, SCORES)
    assert (saved.lengths.tolist(), saved.starts.tolist()) == ([9, 0, 5, 200], [1, 2, 3, 4])
    output = run(file)
    for words in ("scores from 'logits'", "starts from 'starts'", "unused: ['step']\n"):
        assert words in output


@pytest.mark.parametrize(
    "lengths",
    [
        LENGTHS,
        tuple(LENGTHS),
        [300, -4, 5, 200],
        list(torch.tensor(LENGTHS)),
        *(np.array(LENGTHS, dtype) for dtype in ("i8", ">i4", "u2", ">u8")),
        *(torch.tensor(LENGTHS, dtype=dtype) for dtype in (torch.int16, torch.uint32)),
    ],
)
def test_lengths_of_any_integer_type(save, lengths):
    suffix = ".npz" if isinstance(lengths, np.ndarray) else ".pt"
    saved = load(save({"scores": SCORES, "lengths": lengths}, suffix))
    assert (saved.lengths.dtype, saved.lengths.tolist()) == (torch.int32, LENGTHS)


WINDOWS = {
    "one number": (CUBE, {"lengths": 9}, [9] * 4, None),
    "one number in a list": (SCORES[0], {"lengths": [9]}, [9], None),
    "for each token": (CUBE, {"lengths": [[300], [7]]}, [300, 300, 7, 7], None),
    "for each head": (CUBE, {"lengths": [[300, 7]]}, [300, 7, 300, 7], None),
    "for each row": (CUBE, {"lengths": [[1, 5], [9, 2]]}, [1, 5, 9, 2], None),
    "shared starts": (CUBE, {"starts": [[0], [5]], "lengths": 9}, [9] * 4, [0, 0, 5, 5]),
    "starts alone": (SCORES, {"starts": [0, 1, 2, 300]}, [300, 299, 298, 0], [0, 1, 2, 300]),
    "padding": (
        SCORES,
        {"starts": [1, -1, 999, 2], "lengths": [9, 0, -1, 9]},
        [9, 0, 0, 9],
        [1, 0, 300, 2],
    ),
    "no starts": (SCORES, {"lengths": LENGTHS, "starts": None}, LENGTHS, None),
}


@pytest.mark.parametrize(("scores", "beside", "lengths", "starts"), WINDOWS.values(), ids=WINDOWS)
def test_windows(save, run, scores, beside, lengths, starts):
    file = save({"scores": scores, **beside})
    saved = load(file)
    assert saved.lengths.tolist() == lengths
    assert (None if saved.starts is None else saved.starts.tolist()) == starts
    assert "equal to the reference" in run(file)


@pytest.mark.parametrize(
    ("scores", "shape"),
    [
        (CUBE, [2]),  # For each token, or for each head?
        (CUBE, [4]),
        (SCORES[None], [4]),
        (SCORES, [2]),
        (SCORES, [4, 1]),
        (SCORES, [2, 2]),
        (SCORES, [0]),
        (torch.zeros(2, 3, 9), [3, 2]),
    ],
)
@pytest.mark.parametrize("name", ["lengths", "starts"])
def test_no_shape_is_guessed(save, run, scores, shape, name):
    message = run(save({"scores": scores, name: torch.ones(shape).int()}), status=2)
    assert f"{name!r} has shape {shape}" in message
    assert f"{[*scores.shape[:-1]]}, of that size or 1" in message


@pytest.mark.parametrize(
    "value", [7, [7] * 4, torch.full((4,), 7), torch.full((2,), 7), torch.full((4,), 7.0)]
)
def test_integers_under_another_name_are_a_doubt(save, run, value):
    message = run(save({"scores": SCORES, "seq_lens": value}), status=2)
    assert "['seq_lens'] may be the rows' lengths or starts. Pass --lengths and --starts" in message
    message = run(save({"scores": SCORES, "lengths": 9, "ks": value}), status=2)
    assert "['ks'] may be the rows' starts. Pass --starts " in message


def test_options_settle_a_doubt(save, run):
    assert load(save({"x": SCORES, "kv": LENGTHS}), None, "kv").lengths.tolist() == LENGTHS
    file = save({"x": SCORES, "kv": LENGTHS, "step": 3})
    assert "['step'] may be the rows' starts" in run(file, "--lengths", "kv", status=2)
    assert "unused: ['step']" in run(file, "--lengths", "kv", "--starts", "none")
    assert "to the last column" in run(file, "--lengths", "none", "--starts", "none")


def test_a_key_picks_scores_and_the_lengths_beside_them(save, run):
    layers = [{"scores": -SCORES, "lengths": 5}, {"scores": SCORES, "lengths": LENGTHS}]
    file = save({"layers": [*layers, {"scores": SCORES}]})
    saved = load(file, "layers.1.scores")
    assert torch.equal(saved.scores, SCORES)
    assert saved.lengths.tolist() == LENGTHS
    assert "'layers.1.lengths'] may be" in run(file, "--key", "layers.2.scores", status=2)


def test_options_pick_from_a_tuple(save, run):
    file = save((torch.arange(100.0)[None], torch.tensor([20]), [90]))
    assert "['1', '2'] may be" in run(file, status=2)
    assert "positions [4, 5, " in run(file, "--lengths", "1", "--starts", "none")
    assert "20 scores from column 90" in run(file, "--lengths", "1", "--starts", "2", status=2)
    assert "with --starts: ['0', '1', '2']" in run(file, "--starts", "3", status=2)


def test_names_from_the_file_are_printed_as_text(save, run):
    name, escaped = "\x1b[2J\ncheck", r"\x1b[2J\ncheck"
    others = {"label": "text", "flag": True}
    outputs = [
        run(save({name: {"scores": SCORES, "lengths": 5, **others}})),
        run(save({name: SCORES, "b": SCORES}), status=2),
        run(save({name: 3}), status=2),
        run(save({name: {"scores": SCORES, "lengths": [1, 2]}}), status=2),
        run(save({name: {"scores": SCORES, "lengths": 301}}), status=2),
        run(save({"scores": SCORES, name: 3}), status=2),
    ]
    assert all(escaped in output and "\x1b" not in output for output in outputs)
    assert all(f"{escaped}.{other}'" in outputs[0] for other in others)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"step": 3}, "no floating-point tensor with a row, only {'step': 'int'}"),
        ([SCORES, SCORES], "with --key: ['0', '1']"),
        ({"logits": SCORES, "weights": SCORES}, "with --key: ['logits', 'weights']"),
        ({"scores": SCORES.long(), "x": SCORES}, "a floating-point tensor, but is torch.int64"),
        ({"a.b": SCORES, "a": {"b": SCORES}}, "two of its entries have one name: ['a.b', 'a.b']"),
        (SCORES.long(), "only {'': 'torch.int64'}"),
        (SCORES[:0], "has shape [0, 300]"),
        ({"scores": SCORES[0, 0]}, "has shape []"),
        (SCORES.to_sparse(), "dense"),
        (argparse.Namespace(scores=SCORES), "pickled objects"),
        ({"scores": SCORES.numpy()}, "NumPy's arrays and numbers with numpy.savez"),
    ],
)
def test_unusable_content_is_explained(save, run, content, message):
    assert message in run(save(content), status=2)


@pytest.mark.parametrize(
    ("beside", "message"),
    [
        ({"lengths": [0, 301, 0, 0]}, "row 1 has 301 scores from column 0, which is outside"),
        ({"lengths": 300, "starts": 1}, "by ['lengths', 'starts'], row 0 has 300 scores"),
        ({"starts": [0, 0, -1, 0]}, "from column -1"),
        ({"starts": 301}, "from column 301"),
        ({"lengths": 2**32 + 5}, "4294967301 scores"),
        ({"lengths": torch.tensor(2**63, dtype=torch.uint64)}, f"{2**63} scores"),
        *(
            ({"lengths": value}, "'lengths' must be an integer")
            for value in (2.5, torch.ones(4), [True] * 4, "300", [[1, 2], [3]], 10**400)
        ),
        ({"lengths": torch.ones(4, dtype=torch.int32, device="meta")}, "must be an integer"),
    ],
)
def test_unusable_windows_are_explained(save, run, beside, message):
    assert message in run(save({"scores": SCORES, **beside}), status=2)


@pytest.mark.parametrize("suffix", [".pt", ".npz", ".safetensors"])
def test_unusable_files_are_explained(save, run, suffix):
    file = save({"scores": SCORES}, suffix)
    for damaged in (file.read_bytes()[:-100], b"1.0 2.0 3.0", b""):
        file.write_bytes(damaged)
        assert "it is damaged" in run(file, status=2)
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
    content = {"scores": SCORES, "x": MakesAFolder(tmp_path / "ran")}
    message = run(save(content, suffix), status=2)
    assert "pickled objects" in message
    assert not (tmp_path / "ran").exists()
