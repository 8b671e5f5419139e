"""A pipeline as a PyTorch module."""

from typing import Any

from rpp3d.optional import need
from rpp3d.pipeline.argument import read_pipeline
from rpp3d.pipeline.pipeline import Pipeline

__all__ = ["Augment"]

_torch = need("torch")


class Augment(_torch.nn.Module):  # type: ignore[misc, name-defined]
    """Runs `pipeline` in training mode, and returns the batch as it is in evaluation mode.

    It works on the batch's device and that device's current stream, and has no state to save.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.pipeline = read_pipeline(pipeline)

    def forward(
        self,
        batch: Any,
        *,
        ids: Any = None,
        epoch: int | None = None,
        spacing: Any = None,
        locations: Any = None,
    ) -> Any:
        """The arguments are those of a call of the pipeline."""
        if not self.training:
            return batch
        return self.pipeline(batch, ids=ids, epoch=epoch, spacing=spacing, locations=locations)

    def extra_repr(self) -> str:
        return repr(self.pipeline)
