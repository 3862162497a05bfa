"""The hook for a server's Python function, whose parameters may change and which may be traced."""

import inspect
import itertools
from collections.abc import Mapping
from typing import Any

import torch

from dsa_kernels.integrations import counts, trial
from dsa_kernels.integrations.hook import Function, Hook
from dsa_kernels.integrations.worker import WORKER


class FunctionHook(Hook):
    """Takes a call only if every argument means to us what it means to the original."""

    def __init__(
        self,
        name: str,
        route: str,
        ours: Function,
        original: Function,
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        """`renamed` gives our name for each of the original's parameters that has another."""
        super().__init__(name, route, ours)
        mine, theirs = (inspect.signature(each).parameters for each in (ours, original))
        positional = (
            [(renamed or {}).get(p.name, p.name) for p in each if p.kind is p.POSITIONAL_OR_KEYWORD]
            for each in (mine.values(), theirs.values())
        )
        pairs = zip(*positional, strict=False)
        self.positions = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        self.names = tuple(mine)
        self.required = tuple(name for name, p in mine.items() if p.default is p.empty)
        self.other_defaults = {
            name: p.default
            for name, p in theirs.items()
            if name in mine and p.default not in (p.empty, mine[name].default)
        }

    def understands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if len(args) > self.positions:
            return False
        for name in kwargs:
            if name not in self.names:
                return False
        return all(name in kwargs for name in self.required[len(args) :])

    def call_ours(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for name, default in self.other_defaults.items():
            if name not in kwargs and name not in self.names[: len(args)]:
                kwargs = {**kwargs, name: default}
        return self.ours(*args, **kwargs)

    def __call__(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            return super().__call__(original, *args, **kwargs)
        return self.trace(original, args, kwargs)

    def trace(self, original: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return original(*args, **kwargs)


class TraceableHook(FunctionHook):
    """Also takes calls that `torch.compile` traces, where a refusal could not be handed back later.

    So it decides during the trace, by a trial on small tensors of the same form.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)

        def takes(outline: trial.Outline | str) -> bool:
            if isinstance(outline, str):
                counts.count(self.name, outline)
                return False
            return self.offer(*trial.arguments(outline))[0]

        self.takes: Function = torch.compiler.assume_constant_result(takes)  # type: ignore[no-untyped-call]

    def trace(self, original: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.route not in WORKER.left and self.takes(trial.outline(self.names, args, kwargs)):
            return self.call_ours(args, kwargs)
        return original(*args, **kwargs)
