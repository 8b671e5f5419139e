"""Shapes, strides and regions. Nothing here knows of a back end or a framework."""
