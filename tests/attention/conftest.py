import pytest

from helpers.attention_cases import ATTENTION_BACKENDS
from helpers.backends import skip_unless_supported


@pytest.fixture(params=[backend.as_param() for backend in ATTENTION_BACKENDS])
def device(request):
    """That of each backend in turn, which is active meanwhile."""
    with request.param.active():
        skip_unless_supported("attention", request.param.device)
        yield request.param.device
