"""Turns a NumPy function of one voxel into the source of a stage.

The function is called with stand-ins that record what is done to them. The source is put together
from the templates below, from the numbers of earlier terms and from floats in hexadecimal, so no
text of the user's enters it.
"""

import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from rpp3d.errors import ArgumentError, ArgumentTypeError, Error
from rpp3d.geometry.parameters import integer
from rpp3d.program.domains import EXTENDED

MAX_TERMS = 512

_C_FUNCTIONS = [
    f"{a}{name}{h}" for a in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")
]
_C_FUNCTIONS += ["cbrt", "exp2", "expm1"]
# By the name of the ufunc. A number is a Real in these, even if it came from a comparison.
_ARITHMETIC = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "positive": "{}",
    "reciprocal": "1 / {}",
    "square": "{0} * {0}",
    "absolute": "absolute({})",
    "fabs": "absolute({})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "heaviside": "{0} > 0 ? 1 : {0} < 0 ? 0 : {0} == 0 ? {1} : {0}",
    "maximum": "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    "minimum": "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
    "fmax": "({0} > {1}) | ({1} != {1}) ? {0} : {1}",
    "fmin": "({0} < {1}) | ({1} != {1}) ? {0} : {1}",
    "floor": "round_down({})",
    "ceil": "-round_down(-{})",
    "trunc": "{0} < 0 ? -round_down(-{0}) : round_down({0})",
    "rint": "round_even({})",
    "remainder": "floored_remainder({}, {})",
    "floor_divide": "floored_quotient({}, {})",
    "sqrt": "square_root({})",
    "exp": "exponential({})",
    "log": "natural_log({})",
    "log1p": "log_one_plus({})",
    "log2": "natural_log({}) * (Real)1.4426950408889634",
    "log10": "natural_log({}) * (Real)0.4342944819032518",
    "logaddexp": "log_of_sum({}, {})",
    **dict.fromkeys(("deg2rad", "radians"), "{} * (Real)0.017453292519943295"),
    **dict.fromkeys(("rad2deg", "degrees"), "{} * (Real)57.29577951308232"),
    **{name: f"REAL_MATH({name.replace('arc', 'a')}, {{}})" for name in _C_FUNCTIONS},
    **{name: f"REAL_MATH({name}, {{}}, {{}})" for name in ("copysign", "fmod", "hypot")},
    **dict.fromkeys(("power", "float_power"), "REAL_MATH(pow, {}, {})"),
    "arctan2": "REAL_MATH(atan2, {}, {})",
}
_COMPARISONS = {
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "isnan": "{0} != {0}",
    "isinf": "absolute({}) == infinity()",
    "isfinite": "absolute({}) < infinity()",
    "signbit": "REAL_MATH(copysign, (Real)1, {}) < 0",
    "logical_and": "({} != 0) & ({} != 0)",
    "logical_or": "({} != 0) | ({} != 0)",
    "logical_xor": "({} != 0) != ({} != 0)",
    "logical_not": "{} == 0",
}
# What these mean where all their operands are truth values.
_ON_TRUTH_VALUES = {
    **dict.fromkeys(("bitwise_and", "multiply", "minimum"), "logical_and"),
    **dict.fromkeys(("bitwise_or", "add", "maximum"), "logical_or"),
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
# The powers that need no logarithm.
_POWERS: dict[float, str] = {n: " * ".join(["{0}"] * n) for n in range(1, 9)}
_POWERS[0.5] = "square_root({})"


def _refused(what: str, hint: str = "") -> ArgumentTypeError:
    return ArgumentTypeError(
        f"the function uses {what}, which cannot be traced for one voxel; {hint}use Apply for a "
        "function of whole arrays"
    )


class Term(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for a value of one voxel. All terms share the `lines` of the source."""

    def __init__(self, lines: list[str], source: str, is_truth: bool = False) -> None:
        if len(lines) >= MAX_TERMS:
            raise ArgumentError(f"the function takes too many operations; the limit is {MAX_TERMS}")
        self._lines, self._name, self._is_truth = lines, f"t{len(lines)}", is_truth
        lines.append(f"const Real {self._name} = {source};")

    def _as_term(self, value: Any) -> "Term":
        if isinstance(value, Term):
            if value._lines is not self._lines:
                raise _refused("a value that it kept from an earlier call")
            return value
        if getattr(value, "ndim", None) == 0:
            value = value.item()
        if not isinstance(value, numbers.Real):
            shape = getattr(value, "shape", None)
            raise _refused(f"an array of shape {shape}" if shape else f"a {type(value).__name__}")
        number = EXTENDED(value * 1, "a constant") if value == value else math.nan
        source = number.hex().replace("inf", "infinity()").replace("nan", "not_a_number()")
        return Term(self._lines, f"(Real){source}", isinstance(value, bool))

    def _made(self, template: str, *operands: Any, is_truth: bool = False) -> "Term":
        names = [self._as_term(operand)._name for operand in operands]
        return Term(self._lines, template.format(*names), is_truth)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> "Term":
        name, out = ufunc.__name__, options.pop("out", ())
        if method != "__call__" or options:
            raise _refused(f"{name}.{method}" if not options else f"{name} with {min(options)}=")
        if name == "power" and type(inputs[1]) in (int, float) and inputs[1] in _POWERS:
            result = self._made(_POWERS[inputs[1]], inputs[0])
        else:
            terms = [self._as_term(value) for value in inputs]
            if all(term._is_truth for term in terms):
                name = _ON_TRUTH_VALUES.get(name, name)
            if not (template := _ARITHMETIC.get(name) or _COMPARISONS.get(name)):
                raise _refused(f"the ufunc {name}")
            result = self._made(template, *terms, is_truth=name in _COMPARISONS)
        for target in out:  # as in `x *= 2`
            if not isinstance(target, Term):
                raise _refused(f"{name} with out=")
            target._name, target._is_truth = result._name, result._is_truth
        return out[0] if out else result

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> "Term":
        name = function.__name__
        if not (method := getattr(type(self), f"_numpy_{name}", None)):
            raise _refused(f"numpy.{name}")
        try:
            inspect.signature(method).bind(self, *arguments, **options)
        except TypeError:
            raise _refused(f"numpy.{name} with these arguments") from None
        result: Term = method(self, *arguments, **options)
        return result

    def _numpy_where(self, condition: Any, x: Any, y: Any) -> "Term":
        x, y = self._as_term(x), self._as_term(y)
        return self._made(
            "{} != 0 ? {} : {}", condition, x, y, is_truth=x._is_truth and y._is_truth
        )

    def _numpy_clip(
        self, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
    ) -> Any:
        a = self._made("{}", a)
        for bound, limit in (
            (a_min, np.maximum),
            (min, np.maximum),
            (a_max, np.minimum),
            (max, np.minimum),
        ):
            a = a if bound is None else limit(a, bound)
        return a

    def _numpy_nan_to_num(
        self, x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
    ) -> "Term":
        high = self._made("largest_real()") if posinf is None else posinf
        low = self._made("-largest_real()") if neginf is None else neginf
        template = "{0} != {0} ? {1} : {0} == infinity() ? {2} : {0} == -infinity() ? {3} : {0}"
        return self._made(template, x, nan, high, low)

    def _numpy_round(self, a: Any, decimals: int = 0) -> Any:
        scale = 10.0 ** integer(decimals, "decimals")
        return np.rint(a * scale) / scale

    def _numpy_full_like(self, a: Any, fill_value: Any) -> "Term":
        return self._made("{}", fill_value)

    def _numpy_zeros_like(self, a: Any) -> "Term":
        return self._made("0")

    def _numpy_ones_like(self, a: Any) -> "Term":
        return self._made("1")

    _numpy_around = _numpy_round

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return self._numpy_clip(self, min, max)

    def round(self, decimals: int = 0) -> Any:
        return self._numpy_round(self, decimals)

    def astype(self, dtype: Any) -> "Term":
        """Floats stay in the arithmetic's type, and integers are cut towards zero."""
        if not (template := {"f": "{}", "b": "{} != 0"}.get(kind := np.dtype(dtype).kind)):
            if kind not in "iu":
                raise _refused(f"astype({np.dtype(dtype)})")
            template = _ARITHMETIC["trunc"]
        return self._made(template, self, is_truth=kind == "b")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise _refused(f"the attribute .{name}")

    def __bool__(self) -> NoReturn:
        raise _refused("if, and, or, not, min or max on a value", "write it with np.where, or ")

    def __float__(self) -> NoReturn:
        raise _refused("float() or the module math", "write it with NumPy's functions, or ")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise _refused("a conversion to an array, as in np.asarray or a call of SciPy")

    def __getitem__(self, *_: Any) -> NoReturn:
        raise _refused("indexing or len()", "write it with np.where, or ")

    __int__ = __index__ = __round__ = __float__
    __setitem__ = __len__ = __getitem__


def trace(function: Callable[..., Any], parameters: Sequence[str]) -> str:
    """Gives the source of a stage, whose parameters are these keywords of the function."""

    def once() -> str:
        lines: list[str] = []
        x = Term(lines, "x")
        given = {name: Term(lines, f"s.p[{n}]") for n, name in enumerate(parameters)}
        try:
            result = function(x, **given)
        except Error:
            raise
        except Exception as error:
            raise ArgumentTypeError(
                f"the function failed on a stand-in for one voxel, with {error!r}; if it needs "
                "real arrays, use Apply"
            ) from error
        name = x._as_term(result)._name
        return f"([](Real x, const Stage& s, const Voxel&) {{ {' '.join(lines)} return {name}; }})"

    if (source := once()) != once():
        raise ArgumentError(
            "the function does something else each time that it is called, and only one call would "
            "be compiled; make what is random a keyword parameter, or use Apply"
        )
    return source
