"""Keeps torch.compile out of rpp3d, whose calls need the addresses of real arrays."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

# What the first call after Dynamo's import finds: `_run` as PyTorch wraps it, and two questions.
_found: dict[str, Callable[..., Any]] = {}


def graph_break(function: F) -> F:
    """Under torch.compile, the function and all that it calls run as they do without it."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if may_be_traced():
            return untraced(call, function, arguments, options)
        return function(*arguments, **options)

    return cast(F, call)


def may_be_traced() -> bool:
    """Dynamo also traces the callees of a frame that it has left alone, so its hook counts too."""
    if not _found:
        return "torch._dynamo" in sys.modules
    return bool(_found["is_compiling"]() or _found["hook"]())


def untraced(wrapper: Any, function: Any, arguments: Any, options: Any) -> Any:
    """Calls `function` with Dynamo switched off, on behalf of the function `wrapper`."""
    run = _found["run"] if _found else sys.modules["torch"].compiler.disable(_first_run)
    return run(wrapper, function, arguments, options)


def _first_run(*arguments: Any) -> Any:
    torch = sys.modules["torch"]
    _found.update(  # an older PyTorch cannot be asked, so the answer is always yes
        run=torch.compiler.disable(_run),
        is_compiling=getattr(torch.compiler, "is_dynamo_compiling", lambda: True),
        hook=getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: True),
    )
    return _run(*arguments)


def _run(wrapper: Any, function: Any, arguments: Any, options: Any) -> Any:
    # Wrappers share their code, which Dynamo would compile for each until it hit its limit.
    # torch.compiler.reset() takes this mark off again.
    if skip_code := getattr(sys.modules["torch._dynamo"].eval_frame, "skip_code", None):
        for each in (wrapper, may_be_traced, untraced):
            skip_code(each.__code__)
    return function(*arguments, **options)
