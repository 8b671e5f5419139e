"""Imports nnU-Net, which is optional."""

from typing import Any

from rpp3d.optional import need


def nnunet(module: str) -> Any:
    """A module of nnU-Net, or an error that says how to install it."""
    return need(f"nnunetv2.{module}", "nnunetv2>=2.8.1")
