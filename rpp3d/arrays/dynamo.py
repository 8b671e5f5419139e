"""Keeps torch.compile out of rpp3d, whose calls need the addresses of real arrays."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_untraced: list[Callable[..., Any]] = []  # `_run` as PyTorch wraps it, once there is a need


def graph_break(function: F) -> F:
    """Under torch.compile, the function and all that it calls run as they do without it."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if "torch._dynamo" in sys.modules and _may_be_traced():
            run = _untraced[0] if _untraced else sys.modules["torch"].compiler.disable(_first_run)
            return run(call, function, arguments, options)
        return function(*arguments, **options)

    return cast(F, call)


def _may_be_traced() -> bool:
    """Dynamo also traces the callees of a frame that it has left alone, so its hook counts too."""
    torch = sys.modules["torch"]
    hook = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", None)
    return hook is None or torch.compiler.is_dynamo_compiling() or bool(hook())


def _first_run(wrapper: Any, function: Any, arguments: Any, options: Any) -> Any:
    # All wrappers share their code, which Dynamo would compile for each until it hit its limit.
    if skip_code := getattr(sys.modules["torch._dynamo"].eval_frame, "skip_code", None):
        skip_code(wrapper.__code__)
    _untraced.append(sys.modules["torch"].compiler.disable(_run))
    return function(*arguments, **options)


def _run(wrapper: Any, function: Any, arguments: Any, options: Any) -> Any:
    return function(*arguments, **options)
