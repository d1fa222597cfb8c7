"""Lets one parameter of a command stand for several flags, which are then declared once for all commands."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any


@dataclass(frozen=True)
class Group:
    """The flags are the parameters of `make`, and the command is given what that returns."""

    make: Callable[..., Any]
    without: tuple[str, ...] = ()

    def flags(self) -> list[inspect.Parameter]:
        return [flag for flag in inspect.signature(self.make).parameters.values() if flag.name not in self.without]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Expands parameters like `Annotated[PhotoOptions, Group(make)]`."""
    groups, flags = {}, []
    for name, parameter in inspect.signature(command).parameters.items():
        mark = getattr(parameter.annotation, "__metadata__", [None])[-1]
        if isinstance(mark, Group):
            groups[name] = mark
        flags += groups[name].flags() if name in groups else [parameter]

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group.make(**{flag.name: given.pop(flag.name) for flag in group.flags()})
        command(**given)

    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    run.__signature__ = inspect.Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags])  # type: ignore[attr-defined]
    return run
