"""Ops, and the way from them to launches."""
