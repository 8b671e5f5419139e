"""Sliding-window prediction, for volumes in memory and for those that are streamed."""
