"""The table from MONAI's transforms to steps, and what its entries know of the whole recipe.

An entry is a function of a transform and the Recipe. It returns the steps that do the same, says
how it uses each key, and refuses what has no faithful equivalent. In an entry, `inner` is the array
transform that the dictionary transform wraps, where MONAI keeps most of the arguments.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rpp3d.errors import ArgumentError, Error
from rpp3d.transforms.step import Step

Entry = Callable[[Any, "Recipe"], Sequence[Step]]
ENTRIES: dict[str, Entry] = {}
_OF_BATCHES = "it takes a whole batch, where the other transforms take a sample; add rpp3d's {}"
_OF_SPECTRA = "it sets a bin of the image's own spectrum; rpp3d's Spike adds a wave instead"
_OF_CODE = "it is code; convert the transforms around it, and add rpp3d's Apply or Pointwise"
_OF_BOXES = "it works on boxes; rpp3d's own steps move those, given roles={key: 'boxes'}"
# Why a transform is refused, and what comes near it.
_HINTS = {
    "MixUpd": _OF_BATCHES.format("MixUp"),
    "CutMixd": _OF_BATCHES.format("CutMix"),
    "CutOutd": _OF_BATCHES.format("Cutout"),
    "KSpaceSpikeNoised": _OF_SPECTRA,
    "RandKSpaceSpikeNoised": _OF_SPECTRA,
    "Lambdad": _OF_CODE,
    "RandLambdad": _OF_CODE,
    "Invertd": "results record no operations; convert the preprocessing, and call its invert",
    "SaveImaged": "a pipeline writes no files; pass its result to rpp3d.io.write",
}


def entry(*names: str) -> Callable[[Entry], Entry]:
    """Enters a function into the table, for MONAI's classes of these names."""

    def enter(function: Entry) -> Entry:
        ENTRIES.update(dict.fromkeys(names, function))
        return function

    return enter


def _advice(kind: type) -> str:
    """Ends the sentence that refuses a class which the table lacks."""
    if f"{kind.__name__}d" in ENTRIES:
        return f"; use {kind.__name__}d"
    if kind.__module__.startswith("monai.apps.detection."):
        return f", as {_OF_BOXES}"
    return f", as {_HINTS[kind.__name__]}" if kind.__name__ in _HINTS else ""


def dtype_name(dtype: Any) -> str:
    """The name of a dtype of NumPy, PyTorch or Python."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.").rstrip("_")
    return {"float": "float64", "double": "float64", "int": "int64"}.get(name, name)


class Recipe:
    """What is known of a Compose, up to the transform that is being converted.

    A key's role depends on all the transforms that use it. So a Compose is gone through twice, and
    the second Recipe has the `roles` that the first one has found.
    """

    def __init__(self, roles: Mapping[str, str] | None = None, given: Iterable[str] = ()) -> None:
        self.roles = dict(roles or {})
        self.volumes = list(given)  # the keys that hold volumes at this point
        self.origins: dict[str, str] = {}  # for a key that a transform adds, the one it is like
        self.dtypes: dict[str, str] = {}  # as MONAI has them at this point, if it has set them
        self.refusals: list[str] = []
        self.loads: list[Step] = []  # if it loads files, the steps that bring them into its order
        self.has_steps = self.has_moved = False
        self.num_samples = 1
        self.device: Any = None
        self.channel_dims: dict[str, Any] = {}
        self.indices: dict[str, Any] = {}  # how voxels were listed, by the key that holds them
        self.dropped: set[str] = set()  # volumes that the Compose has deleted, and steps keep
        self._uses: dict[str, dict[str, str]] = {"image": {}, "label": {}, "nearest": {}}
        self._name = ""

    def steps(self, transform: Any) -> list[Step]:
        """The steps for one transform. What stands in their way is added to `refusals`."""
        kind, outer = type(transform), self._name
        self._name = getattr(transform, "__name__", kind.__name__)
        try:
            if not kind.__module__.startswith("monai."):
                raise ArgumentError("it is not one of MONAI's own transforms")
            if kind.__name__ not in ENTRIES:
                raise ArgumentError(f"it has no equivalent{_advice(kind)}")
            steps = list(ENTRIES[kind.__name__](transform, self))
            self.has_steps |= bool(steps)
            return steps
        except Error as error:
            self.refuse(str(error))
            return []
        finally:
            self._name = outer

    def refuse(self, reason: str) -> None:
        """Notes why the transform cannot be converted. Its entry may go on, and find more."""
        self.refusals.append(f"{self._name}: {reason}")

    def require(self, holds: Any, argument: str, value: Any, hint: str = "") -> None:
        """Refuses an argument by name, unless something holds."""
        if not holds:
            shown = getattr(value, "value", value)  # of MONAI's enums
            self.refuse(f"{argument}={shown!r} has no equivalent{'; ' * bool(hint)}{hint}")

    def keys(self, transform: Any) -> list[str]:
        """The volumes that a transform works on."""
        return [key for key in transform.keys if self.has(key, transform.allow_missing_keys)]

    def has(self, key: str, may_be_missing: bool = False) -> bool:
        """Whether a key holds a volume. Without LoadImaged, any that a transform needs does."""
        if key not in self.volumes and not self.loads and not self.roles:
            self.volumes.append(key)
        if key not in self.volumes and not may_be_missing:
            self.refuse(f"keys holds {key!r}, which no transform before it loads or makes")
        return key in self.volumes

    def by_key(self, transform: Any, values: Iterable[Any]) -> dict[str, Any]:
        """An argument that has a value for each of a transform's keys, for those that there are."""
        keys = self.keys(transform)
        return {k: value for k, value in zip(transform.keys, values, strict=True) if k in keys}

    def images(self, transform: Any, dtype: Any) -> list[str]:
        """The keys of a transform that computes values. MONAI gives them `dtype`, unless None."""
        self.use(keys := self.keys(transform), "image")
        self.cast(keys, dtype)
        return keys

    def labels(self, transform: Any, dtype: Any = None) -> list[str]:
        """The keys of a transform that looks classes up. MONAI gives them `dtype`, unless None."""
        self.use(keys := self.keys(transform), "label")
        self.cast(keys, dtype)
        return keys

    def moves(self, transform: Any) -> None:
        """Checks that a spatial transform takes all volumes, as a step does."""
        self.has_moved = True
        if not (keys := self.keys(transform)):
            raise ArgumentError("none of its keys holds a volume")
        if left := [key for key in self.volumes if key not in {*keys, *self.dropped}]:
            self.refuse(
                f"keys leaves out {', '.join(map(repr, left))}, and all volumes must move together"
            )

    def use(self, keys: Iterable[str], how: str) -> None:
        """Notes that keys must be an "image" or a "label", or are resampled by "nearest"."""
        for key in keys:
            self._uses[how].setdefault(self._origin(key), self._name)
            if how != "nearest":  # lists of voxels then no longer say what the key holds
                self.indices = {k: v for k, v in self.indices.items() if key not in v.values()}

    def cast(self, keys: Iterable[str], dtype: Any) -> None:
        """Notes the dtype that keys have from here on. The last is that of the result."""
        if dtype is not None:
            self.dtypes.update(dict.fromkeys(keys, dtype_name(dtype)))

    def add(self, key: str, like: str) -> None:
        """Notes that a transform makes a volume, which has the role of another."""
        if key not in self.volumes:
            self.volumes.append(key)
        if self._origin(like) != key:
            self.origins[key] = self._origin(like)
        self.cast([key], self.dtypes.get(like))

    def _origin(self, key: str) -> str:
        while key in self.origins:
            key = self.origins[key]
        return key

    def found_roles(self) -> dict[str, str]:
        """A key is a label if it is used or named as one, and its values are never computed."""
        images, labels, nearest = self._uses.values()
        for key in sorted(images.keys() & labels.keys()):
            self.refusals.append(
                f"{labels[key]}: it takes {key!r} for a label, and {images[key]} computes new "
                "values for that key"
            )
        by_nearest = (key for key in nearest if not str(key).startswith(("image", "img")))
        likely = {"label", *labels, *by_nearest}.difference(images)
        keys = dict.fromkeys([*self.volumes, *self.origins.values()])
        return {key: "label" if self._origin(key) in likely else "image" for key in keys}
