"""The jobs of kernels that work on planes, which are the channels of samples. See chain.h."""

from typing import Any

import numpy as np

from rpp3d.arrays.batch import Batch
from rpp3d.arrays.spec import Spec
from rpp3d.backends.kernel import Kernel
from rpp3d.backends.tables import Columns, Table
from rpp3d.geometry.parameters import Ints


class Planes:
    """The planes of a batch in order, `lanes` to a job. `channels` may stand in for the true C."""

    def __init__(self, spec: Spec, lanes: int = 1, channels: int | None = None) -> None:
        counts = np.broadcast_to(spec.shape[:, 0] if channels is None else channels, spec.count)
        self.lanes, self.most_channels = lanes, int(counts.max())
        self.are_alike = bool((counts == self.most_channels).all())
        self.sample = np.repeat(np.arange(spec.count), counts).reshape(-1, lanes)
        self.channel = np.arange(self.sample.size).reshape(-1, lanes)
        self.channel -= (np.cumsum(counts) - counts)[self.sample]

    def by_job(self, values: Any) -> Any:
        """Values with one row, or a row for each sample, as one row or a row for each job."""
        return values if len(values) == 1 else values[self.sample[:, 0]]

    def offsets(self, spec: Spec, starts: Ints) -> Ints:
        offsets: Ints = starts.take(self.sample)
        if self.most_channels > 1:
            offsets += self.channel * self.by_job(spec.strides[:, :1])
        return offsets

    def table(self, variant: Kernel, src: Spec, dst: Spec, fields: dict[str, Any]) -> Table:
        """The kernel's jobs, with those `fields` that it has. They have rows as for `by_job`."""
        jobs = variant.jobs(len(self.sample))
        for name in fields.keys() & set(jobs.dtype.names or ()):
            jobs[name] = self.by_job(fields[name])
        lane = jobs["lane"]
        lane["src"], lane["dst"] = self.offsets(src, src.offsets), self.offsets(dst, dst.offsets)
        lane["plane"] = np.arange(self.sample.size).reshape(self.sample.shape)
        lane["channel"] = self.channel
        return jobs

    def by_lane(self, values: Any) -> Any:
        """Values that broadcast to (N, C, K), as rows of `Columns` for a field of the lanes."""
        samples, channels, _ = values.shape
        if samples * channels == 1 or (channels == 1 and self.are_alike):
            return values
        if self.are_alike and samples * channels == self.sample.size:
            return values.reshape(*self.sample.shape, -1)
        return values[self.sample % samples, self.channel % channels]

    def located(self, src: Batch, dst: Batch) -> Columns:
        """The offsets that the specs do not know, which are those of a list's samples."""
        if src.offsets is None and dst.offsets is None:
            return {}
        sides = (("lane.src", src), ("lane.dst", dst))
        return {name: self.offsets(b.spec, b.offsets) for name, b in sides if b.offsets is not None}
