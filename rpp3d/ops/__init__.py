"""The deterministic functions."""
