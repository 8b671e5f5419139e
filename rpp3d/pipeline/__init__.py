"""Pipelines: `drawing` picks the values, `plan` fuses the steps, and `run` launches the passes."""
