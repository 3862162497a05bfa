"""Runs a top-k call with poisoned outputs and garbage around its windows, and checks the result."""

import functools
from dataclasses import dataclass, replace

import torch

import dsa_kernels
from dsa_kernels import reference
from dsa_kernels._families.topk.hard_rows import INF, NAN

K = 2048
MAX_WIDTH = 2**24
MAX_ROWS = 2**21
INT32_MAX = 2**31 - 1
POISON = -0x5A5A5A5B


def int32(values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)


def shared(build):
    """Builds an input and its reference once for all the backends on a device."""

    @functools.cache
    def seeded(*arguments):
        torch.manual_seed(0)
        return build(*arguments)

    return seeded


class Output:
    """A poisoned int32 `[rows, k]` among guard words.

    It is `shift` words off alignment, and has `padding` guard words after each row.
    """

    def __init__(self, rows, k, device, shift=0, padding=0):
        first, stride = 64 + shift, k + padding
        buffer = torch.full((first + rows * stride + 64,), POISON, dtype=torch.int32, device=device)
        padded = buffer[first:-64].view(rows, stride)
        self.tensor = padded[:, :k]
        self.guards = buffer[:first], padded[:, k:], buffer[-64:]

    def assert_holds(self, expected, describe_row=str):
        assert_same_rows(self.tensor, expected, describe_row)
        assert all(each.eq(POISON).all() for each in self.guards), "a guard word was overwritten"


def assert_same_rows(actual, expected, describe_row=str):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    expected = expected.to(actual.device)
    if torch.equal(actual, expected):
        return
    wrong = (actual != expected).any(1).nonzero().flatten().tolist()
    got, want = actual[wrong[0]].tolist(), expected[wrong[0]].tolist()
    column = next(column for column in range(len(got)) if got[column] != want[column])
    missing, extra = sorted(set(want) - set(got)), sorted(set(got) - set(want))
    raise AssertionError(
        f"{len(wrong)} of {len(actual)} rows are wrong: {wrong[:12]}\n"
        f"row {describe_row(wrong[0])}\n"
        f"from column {column}: {got[column : column + 6]}, expected {want[column : column + 6]}\n"
        f"{len(missing)} missing {missing[:6]}, {len(extra)} extra {extra[:6]}, "
        f"{got.count(POISON)} columns unwritten"
    )


def check_rows_of(row, lengths, k=K):
    """Checks a batch whose rows all view `row`, so that a large one stays cheap."""
    distinct, index = int32(lengths, row.device).unique(return_inverse=True)
    expected = reference.topk(row.expand(len(distinct), -1), k, lengths=distinct)[index]
    out = Output(len(lengths), k, row.device, padding=3)
    dsa_kernels.topk(row.expand(len(lengths), -1), k, lengths=distinct[index], out=out.tensor)
    out.assert_holds(expected)


@dataclass
class Batch:
    """Score rows with their windows and, once asked for, the reference's answer."""

    scores: torch.Tensor
    k: int
    lengths: torch.Tensor
    starts: torch.Tensor | None = None
    labels: tuple[str, ...] = ()

    @classmethod
    def of(cls, rows, k=K, *, starts=None, width=None, padding=0, labels=()):
        """Puts each 1-D tensor of `rows` in a window of its own, with NaN all around."""
        firsts = starts or [0] * len(rows)
        width = width or max(first + len(row) for first, row in zip(firsts, rows, strict=True))
        scores = rows[0].new_full((len(rows) + 2, width + padding), NAN)[1:-1, :width]
        for target, first, row in zip(scores, firsts, rows, strict=True):
            target[first : first + len(row)] = row
        lengths = int32([len(row) for row in rows], scores.device)
        return cls(scores, k, lengths, starts and int32(starts, scores.device), tuple(labels))

    @property
    def device(self):
        return self.scores.device

    @functools.cached_property
    def expected(self):
        return reference.topk(self.scores, self.k, lengths=self.lengths, starts=self.starts)

    def __len__(self):
        return len(self.scores)

    def __getitem__(self, rows):
        """A slice of the rows, which shares the reference's work."""
        part = replace(
            self,
            scores=self.scores[rows],
            lengths=self.lengths[rows],
            starts=None if self.starts is None else self.starts[rows],
            labels=self.labels[rows],
        )
        part.expected = self.expected[rows]
        return part

    def in_groups_of(self, rows):
        return [self[first : first + rows] for first in range(0, len(self), rows)]

    def describe_row(self, row):
        start = None if self.starts is None else int(self.starts[row])
        return (
            f"{row} {self.labels[row : row + 1]}: length {int(self.lengths[row])}, start {start}, "
            f"k {self.k}, in {self.scores.dtype} {list(self.scores.shape)} "
            f"with stride {self.scores.stride(0)}"
        )

    def with_each_garbage(self):
        """Yields with NaN, then +inf, in every column outside the windows."""
        columns = torch.arange(self.scores.shape[1], device=self.device)
        first = 0 if self.starts is None else self.starts[:, None].long()
        outside = (columns < first) | (columns >= first + self.lengths[:, None].long())
        for garbage in [NAN, INF] if outside.any() else [NAN]:
            self.scores.masked_fill_(outside, garbage)
            yield

    def select(self, out=None):
        return dsa_kernels.topk(
            self.scores, self.k, lengths=self.lengths, starts=self.starts, out=out
        )

    def check(self, shift=0):
        for _ in self.with_each_garbage():
            out = Output(len(self), self.k, self.device, shift)
            self.select(out.tensor)
            out.assert_holds(self.expected, self.describe_row)
