"""A pipeline as a PyTorch module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack, overload

from numpy.typing import ArrayLike

from rpp3d.arrays.types import ArrayT
from rpp3d.optional import need
from rpp3d.pipeline.argument import read_pipeline
from rpp3d.pipeline.pipeline import Pipeline
from rpp3d.pipeline.types import AnyBatch, CallOptions, Ids, Keyed, Locations, SameT

__all__ = ["Augment"]

_torch = need("torch")


class Augment(_torch.nn.Module):  # type: ignore[misc, name-defined]
    """A PyTorch module that runs a pipeline in training mode, and does nothing in evaluation mode.

    It works on the batch's device, and on that device's current stream. It pickles, and adds
    nothing to a `state_dict`. Steps that evaluation needs too, such as `Normalize`, belong in a
    pipeline of their own.

    Args:
        pipeline: The pipeline to run.

    >>> import torch
    >>> from rpp3d.integrations.torch import Augment
    >>> augment = Augment(rpp3d.Pipeline([T.RandomFlip("W", p=1)]))
    >>> x = torch.tensor([1.0, 2.0, 3.0]).reshape(1, 1, 1, 1, 3)
    >>> augment(x).flatten().tolist(), augment.eval()(x).flatten().tolist()
    ([3.0, 2.0, 1.0], [1.0, 2.0, 3.0])
    """

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.pipeline = read_pipeline(pipeline)

    @overload
    def forward(self, batch: Keyed, **options: Unpack[CallOptions]) -> dict[str, Any]: ...
    @overload
    def forward(self, batch: SameT, **options: Unpack[CallOptions]) -> SameT: ...
    @overload
    def forward(
        self, batch: Sequence[ArrayT], **options: Unpack[CallOptions]
    ) -> ArrayT | Sequence[ArrayT]: ...
    def forward(
        self,
        batch: AnyBatch,
        *,
        ids: Ids | None = None,
        epoch: int | None = None,
        spacing: ArrayLike | None = None,
        locations: Locations | None = None,
    ) -> AnyBatch:
        """Gives the augmented batch in training mode, and the batch itself in evaluation mode.

        Args:
            batch, ids, epoch, spacing, locations: As for a call of a `Pipeline`.
        """
        if not self.training:
            return batch
        return self.pipeline(batch, ids=ids, epoch=epoch, spacing=spacing, locations=locations)

    if TYPE_CHECKING:  # PyTorch says that the call of any module gives Any
        __call__ = forward

    def extra_repr(self) -> str:
        return repr(self.pipeline)
