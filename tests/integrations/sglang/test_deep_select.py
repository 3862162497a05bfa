"""The options of SGLang's DeepSelect functions that its own models do not pass."""

import pytest
import torch

from dsa_kernels import UnsupportedError
from dsa_kernels.integrations.function_hook import FunctionHook
from dsa_kernels.integrations.sglang import deep_select

SCORES = torch.tensor([[3.0, 1.0, 2.0]]).bfloat16()
END = torch.tensor([1], dtype=torch.int32)


@pytest.mark.parametrize("returns_values", [True, False])
def test_values_come_by_default_where_the_release_says_so(returns_values):
    def topk(input, topk, *, return_value=returns_values):
        raise AssertionError

    hook = FunctionHook("deep_select.topk", "topk", deep_select.topk, topk)
    values, indices = hook(topk, SCORES, 2)
    assert indices.tolist() == [[0, 2]]
    assert values.tolist() == [[3, 2]] if returns_values else values is None


def test_a_short_row_is_padded():
    values, indices = deep_select.topk(SCORES, 2, end=END, idx_oob_fill_value=-1, return_value=True)
    assert (values.tolist(), indices.tolist()) == ([[3, -torch.inf]], [[0, -1]])


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("sorted", True),
        ("begin", END),
        ("hint", END),
        ("indices_type", torch.int64),
        ("idx_oob_fill_value", 2**31 - 1),
        ("value_oob_fill_value", 0.0),
        ("abort_when_nan_found", True),
    ],
)
def test_an_option_that_we_lack_is_refused(option, value):
    with pytest.raises(UnsupportedError, match=f"{option} must be"):
        deep_select.topk(SCORES, 2, **{"end": END, "idx_oob_fill_value": -1, option: value})
