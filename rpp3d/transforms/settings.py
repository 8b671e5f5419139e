"""The base of steps and distributions: frozen values whose fields check themselves."""

import dataclasses
import functools
from typing import Any, ClassVar, dataclass_transform

from rpp3d.errors import ArgumentTypeError, within
from rpp3d.transforms.fields import Reader


def setting(reader: Reader, *, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"reader": reader})


@dataclass_transform(frozen_default=True, field_specifiers=(setting,))
class Settings:
    """Each subclass is a frozen dataclass, whose fields are its arguments.

    A field's annotation says what a caller may pass. Its reader turns that into one stored form,
    such as a Uniform for a pair. Modules of steps postpone their annotations, so that help() shows
    a signature with the names of the types and not all that they stand for.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, internal: bool = False) -> None:
        if not cls.__module__.startswith("rpp3d.") and (
            bases := _INTERNAL.intersection(cls.__bases__)
        ):
            raise ArgumentTypeError(
                f"{cls.__name__} derives from {bases.pop().__name__}, which is internal and may "
                "change; make a step of your own with Pointwise or Apply from rpp3d.transforms"
            )
        if internal:
            _INTERNAL.add(cls)
        dataclasses.dataclass(cls, frozen=True, repr=False)

    def __post_init__(self) -> None:
        with within(type(self).__name__):
            for field in dataclasses.fields(self):
                value = field.metadata["reader"](getattr(self, field.name), field.name)
                object.__setattr__(self, field.name, value)
            self._check()

    def _check(self) -> None:
        """Checks the fields against each other."""

    def _chosen(self) -> dict[str, Any]:
        """Gives the fields that are not at their defaults."""
        return {
            field.name: getattr(self, field.name)
            for field in sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only))
            if field.default is dataclasses.MISSING
            or getattr(self, field.name) != field.metadata["reader"](field.default, field.name)
        }

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds nothing that was only worked out from the fields."""
        kind, cached = type(self), functools.cached_property
        return {
            k: v for k, v in vars(self).items() if not isinstance(getattr(kind, k, None), cached)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from an earlier release lacks the fields that have been added since."""
        for field in dataclasses.fields(self):
            if field.name not in state:
                vars(self)[field.name] = field.metadata["reader"](field.default, field.name)
        vars(self).update(state)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._chosen().items())
        return f"{type(self).__name__}({fields})"


_INTERNAL: set[type] = {Settings}
