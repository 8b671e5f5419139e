"""The speed of rpp3d beside a plain copy and its peers. A wheel holds this as rpp3d.benchmarks."""
