"""Whether a call that we refuse may go to vLLM's own kernel. In deterministic mode it may not."""

from typing import Any

from dsa_kernels._runtime.errors import UnsupportedError
from dsa_kernels.integrations.hook import Function

is_forbidden = False


def unless_forbidden(ours: Function) -> Function:
    def call(**arguments: Any) -> Any:
        try:
            return ours(**arguments)
        except UnsupportedError as error:
            if is_forbidden:
                raise mode_error(error.reason) from error
            raise

    return call


def mode_error(reason: str) -> RuntimeError:
    return RuntimeError(f"dsa_kernels: VLLM_BATCH_INVARIANT=1 cannot be kept, because {reason}")
