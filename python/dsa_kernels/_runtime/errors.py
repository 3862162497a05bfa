"""The errors that a caller can tell apart by their type."""


class UnsupportedError(RuntimeError, ValueError):
    """A refusal: these arguments, this GPU or this driver are not supported.

    Nothing has been written, so the same call may be made to another kernel.
    """

    __module__ = "dsa_kernels"

    @property
    def reason(self) -> str:
        return str(self).partition("\n")[0].removeprefix("dsa_kernels: ")


class BadValueError(ValueError):
    """A kernel found a value inside a tensor that cannot be right, and cut or skipped it.

    On a GPU that may have been in an earlier call, as the message then says.
    """

    __module__ = "dsa_kernels"


def wrong_type(name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"dsa_kernels: {name} must be {expected}, but is {type(value).__name__}")
