"""Decorators that tell a type checker what a function returns for each kind of `x`.

They do nothing at run time. A type variable alone would promise too much: that a tuple gives a
tuple, and that a NumPy array keeps its dtype and its number of axes. `P` is the other parameters,
and `V` is Volume, or Never for a function that takes no Volume.
"""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Never, ParamSpec, Protocol, TypeVar, cast, overload

from numpy.typing import NDArray

from rpp3d.arrays.types import Array, ArrayT
from rpp3d.arrays.volume import Volume

P = ParamSpec("P")
V = TypeVar("V")
Function = Callable[Concatenate[Any, P], object]
ndarray = NDArray[Any]


class KeepsForm(Protocol[P, V]):
    @overload
    def __call__(self, x: ndarray, *args: P.args, **kwargs: P.kwargs) -> ndarray: ...
    @overload
    def __call__(self, x: ArrayT, *args: P.args, **kwargs: P.kwargs) -> ArrayT: ...
    @overload
    def __call__(self, x: V, *args: P.args, **kwargs: P.kwargs) -> V: ...
    @overload
    def __call__(
        self, x: Sequence[ndarray], *args: P.args, **kwargs: P.kwargs
    ) -> list[ndarray]: ...
    @overload
    def __call__(self, x: Sequence[ArrayT], *args: P.args, **kwargs: P.kwargs) -> list[ArrayT]: ...
    @overload
    def __call__(self, x: Sequence[V], *args: P.args, **kwargs: P.kwargs) -> list[V]: ...


class MayStack(Protocol[P]):
    @overload
    def __call__(self, x: ndarray, *args: P.args, **kwargs: P.kwargs) -> ndarray: ...
    @overload
    def __call__(self, x: ArrayT, *args: P.args, **kwargs: P.kwargs) -> ArrayT: ...
    @overload
    def __call__(self, x: Volume, *args: P.args, **kwargs: P.kwargs) -> Volume: ...
    @overload
    def __call__(
        self, x: Sequence[ndarray], *args: P.args, **kwargs: P.kwargs
    ) -> ndarray | list[ndarray]: ...
    @overload
    def __call__(
        self, x: Sequence[ArrayT], *args: P.args, **kwargs: P.kwargs
    ) -> ArrayT | list[ArrayT]: ...
    @overload
    def __call__(self, x: Sequence[Volume], *args: P.args, **kwargs: P.kwargs) -> list[Volume]: ...


class GivesOneArray(Protocol[P]):
    @overload
    def __call__(
        self, x: ndarray | Sequence[ndarray], *args: P.args, **kwargs: P.kwargs
    ) -> ndarray: ...
    @overload
    def __call__(self, x: ArrayT, *args: P.args, **kwargs: P.kwargs) -> ArrayT: ...
    @overload
    def __call__(self, x: Sequence[ArrayT], *args: P.args, **kwargs: P.kwargs) -> ArrayT: ...
    @overload
    def __call__(
        self, x: Volume | Sequence[Volume], *args: P.args, **kwargs: P.kwargs
    ) -> Array: ...


def keeps_form(function: Function[P]) -> KeepsForm[P, Volume]:
    """An array gives an array of its framework, a Volume a Volume, and a list a list."""
    return cast("KeepsForm[P, Volume]", function)


def keeps_form_of_arrays(function: Function[P]) -> KeepsForm[P, Never]:
    """This is `keeps_form` for a function that takes no Volume."""
    return cast("KeepsForm[P, Never]", function)


def may_stack(function: Function[P]) -> MayStack[P]:
    """This is `keeps_form` for a function that makes one batch of a list, if given one size."""
    return cast("MayStack[P]", function)


def gives_one_array(function: Function[P]) -> GivesOneArray[P]:
    """The result is one array of the framework of `x`, whatever the form of `x`."""
    return cast("GivesOneArray[P]", function)
