"""Splits a sweep between the quick suite and the tests marked `exhaustive`."""

import pytest


def sweep(values, quick):
    """Parameters for all the values. Those that are not in `quick` are marked."""
    assert quick and all(value in values for value in quick), "quick must be some of the values"
    return [
        pytest.param(value, marks=() if value in quick else pytest.mark.exhaustive)
        for value in values
    ]
