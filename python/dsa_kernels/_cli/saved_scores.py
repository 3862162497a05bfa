"""Finds the scores in the demo's `--scores FILE`, and the window of each row.

Names come from the file, so they are printed with `repr`, which escapes control characters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from dsa_kernels._cli import saved_files
from dsa_kernels._cli.saved_files import UnusableFile

SCORE_NAMES = ("scores", "score", "logits")
START_NAMES = ("starts", "row_starts", "rowStarts", "ks", "cu_seqlen_ks")
END_NAMES = ("ends", "row_ends", "rowEnds", "ke", "cu_seqlen_ke")
# An unusable entry under one of these names is an error. The other names are only our guesses.
CERTAIN_NAMES = ("lengths", "seq_lens")
# The first that fits is taken, so names for rows come before names for requests.
LENGTH_NAMES = (
    *CERTAIN_NAMES,
    *END_NAMES,
    *("seqlens_expanded", "dsa_seqlens_expanded", "nsa_seqlens_expanded"),
    *("context_lens", "kv_lens", "seqlens", "lens", "cache_seqlens", "cache_seqlens_int32"),
    *("seq_lens_cpu", "seqlens_32", "length", "seq_len", "context_len"),
)


@dataclass(frozen=True)
class SavedScores:
    scores: Tensor  # [rows, keys]
    lengths: Tensor | None
    starts: Tensor | None
    notes: list[str]  # How the file was understood.
    unused: list[str]


class _UnusableEntry(UnusableFile):
    def __init__(self, name: str, complaint: str) -> None:
        super().__init__(f"{name!r} {complaint}")
        self.name = name


class _WrongShape(_UnusableEntry):
    pass


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]


def _choose(entries: dict[str, object], key: str | None) -> tuple[str, Tensor]:
    tensors = {name: value for name, value in entries.items() if isinstance(value, Tensor)}
    if not tensors:
        kinds = {name: str(getattr(v, "dtype", type(v).__name__)) for name, v in entries.items()}
        raise UnusableFile(f"holds no tensor or array of numbers, only {kinds}")
    if key is None:
        floating = [name for name, t in tensors.items() if t.is_floating_point() and t.ndim]
        named = [name for name in tensors if _leaf(name) in SCORE_NAMES]
        matches = named or floating or list(tensors)
    else:
        matches = [key] if key in tensors else []
    if len(matches) != 1:
        raise UnusableFile(f"choose one of its tensors with --key: {list(tensors)}")
    return matches[0], tensors[matches[0]].detach()


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_meta


def _check_scores(scores: Tensor) -> None:
    if not _is_dense(scores):
        raise UnusableFile("the scores must be a dense tensor with data")
    if not scores.is_floating_point():
        raise UnusableFile(f"the scores must be floating point, but are {scores.dtype}")
    if scores.ndim == 0 or scores.numel() == 0:
        raise UnusableFile(f"the scores must hold a row, but have shape {list(scores.shape)}")


def _integers(name: str, value: object) -> Tensor:
    """As float64, in which no value of any integer type wraps."""
    try:
        tensor = torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise _UnusableEntry(name, "must be an integer, or an even list of integers") from error
    if not _is_dense(tensor):
        raise _UnusableEntry(name, "must be a dense tensor with data")
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        raise _UnusableEntry(name, f"must hold integers, but holds {tensor.dtype}")
    return tensor.double()


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


class _Windows:
    """Reads the entries beside the scores as one value for each row, and records which it used."""

    def __init__(self, entries: dict[str, object], scores_name: str, shape: torch.Size) -> None:
        self.entries = entries
        self.prefix = "".join(scores_name.rpartition(".")[:2])
        self.rows, self.width = shape[:-1], shape[-1]
        self.used = {scores_name}
        self.notes: list[str] = []

    def _beside(self, names: Sequence[str]) -> list[str]:
        paths = (self.prefix + name for name in names)
        return [path for path in paths if self.entries.get(path) is not None]

    def split_into_drafts(self) -> None:
        """vLLM keeps each request's drafts in successive rows, and their count in `next_n`."""
        for name in self._beside(["next_n"]) if len(self.rows) == 1 else []:
            drafts, rows = _integers(name, self.entries[name]), self.rows[0]
            if drafts.numel() != 1 or drafts < 1 or rows % int(drafts):
                raise _UnusableEntry(name, f"must be one number that divides the {rows} rows")
            self.rows = torch.Size([rows // int(drafts), int(drafts)])
            self.used.add(name)

    def _for_each_row(self, name: str, grows_with_drafts: bool) -> tuple[Tensor, str]:
        """The values, and what to add to the note on them."""
        values, rows = _integers(name, self.entries[name]), self.rows
        shape = _squeezed(values.shape)
        is_transposed = shape != _squeezed(rows) and sorted(shape) == sorted(_squeezed(rows))
        if values.numel() == rows.numel() and not is_transposed:
            return values.flatten(), ""
        if len(rows) == 2 and (values.ndim == 0 or shape == _squeezed(rows[:1])):
            values = values.reshape(-1, 1).expand(rows)
            if not grows_with_drafts or rows[1] == 1:
                return values.flatten(), ""
            remark = f", for the last of {rows[1]} drafts; each earlier draft is one shorter"
            return (values + torch.arange(1 - rows[1], 1)).flatten(), remark
        if values.ndim == 0:
            return values.expand(rows.numel()), ""
        raise _WrongShape(
            name,
            f"must hold a value for each of the {rows.numel()} rows, {list(rows)}, but "
            f"has shape {list(values.shape)}. A value for each request needs scores of shape "
            "[requests, drafts, keys]",
        )

    def _first(self, what: str, names: Sequence[str], key: str | None) -> tuple[str, Tensor] | None:
        """The first entry whose shape fits. `what` is `lengths` or `starts`."""
        if key is not None and key not in self.entries:
            raise UnusableFile(f"choose one of its entries with --{what}: {list(self.entries)}")
        misfits = []
        for name in self._beside(names) if key is None else [key]:
            try:
                values, remark = self._for_each_row(name, grows_with_drafts=what == "lengths")
            except _WrongShape as misfit:
                # A prefill keeps lengths for requests beside those for rows.
                misfits.append(misfit)
            else:
                role = "ends" if what == "lengths" and _leaf(name) in END_NAMES else what
                self.notes.append(f"{role} from {name!r}{remark}")
                self.used.add(name)
                return name, values
        if misfits:
            raise misfits[0]
        return None

    def _check_inside(self, name: str, columns: Tensor, verb: str, hint: str = "") -> None:
        if (outside := (columns < 0) | (columns > self.width)).any():
            row = int(outside.nonzero()[0])
            where = f"column {int(columns[row])}, outside the {self.width} columns"
            raise _UnusableEntry(name, f"makes row {row} {verb} at {where}{hint}")

    def find(
        self, lengths_key: str | None, starts_key: str | None
    ) -> tuple[Tensor | None, Tensor | None]:
        """The lengths and the starts, as int32."""
        starts = None
        if found := self._first("starts", START_NAMES, starts_key):
            starts_name, starts = found
            self._check_inside(starts_name, starts, "start")
        if found := self._first("lengths", LENGTH_NAMES, lengths_key):
            name, lengths = found
            if starts is not None and _leaf(name) in END_NAMES:
                lengths = lengths - starts
            lengths = lengths.clamp(min=0)  # Servers give padding rows lengths of 0 and below.
            if starts is None:
                self._check_inside(name, lengths, "end")
            elif _leaf(name) in END_NAMES or lengths.max() > self.width:
                self._check_inside(name, starts + lengths, "end")
            else:
                hint = f". The lengths in {name!r} count from each row's start"
                self._check_inside(starts_name, starts + lengths, "end", hint)
        elif starts is not None:
            lengths = self.width - starts
        else:
            self.notes.append("no lengths were read, so every row is whole")
            return None, None
        return lengths.int(), None if starts is None else starts.int()


def load(
    file: Path,
    key: str | None = None,
    lengths_key: str | None = None,
    starts_key: str | None = None,
) -> SavedScores:
    entries = saved_files.read(file)
    name, scores = _choose(entries, key)
    _check_scores(scores)
    notes = [f"scores from {name!r}"] if name else []
    if scores.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        notes.append(f"the file's {scores.dtype} scores are ranked as torch.float32")
        scores = scores.float()

    usable = dict(entries)
    while True:
        windows = _Windows(usable, name, scores.shape)
        try:
            windows.split_into_drafts()
            lengths, starts = windows.find(lengths_key, starts_key)
            break
        except _UnusableEntry as error:
            if error.name in (lengths_key, starts_key) or _leaf(error.name) in CERTAIN_NAMES:
                raise
            notes.append(f"LEFT OUT: {error}")
            del usable[error.name]
    unused = [name for name in entries if name not in windows.used]
    # Rows that shared their memory would stay in the cache for us, and not for torch.topk.
    rows = scores.reshape(-1, scores.shape[-1]).contiguous()
    return SavedScores(rows, lengths, starts, notes + windows.notes, unused)
