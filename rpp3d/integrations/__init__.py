"""rpp3d inside other tools. Each module imports its tool, and this package imports none."""
