"""The errors that rpp3d raises. Each is also the built-in error that fits its cause."""


class Error(Exception):
    """The base of every error that rpp3d raises."""


class ArgumentError(Error, ValueError):
    """An argument has a value that cannot be used."""


class ArgumentTypeError(Error, TypeError):
    """An argument has a type or dtype that cannot be used."""


class BoundsError(Error, IndexError, ValueError):
    """An index, axis or region lies outside its array."""


class BackendError(Error, RuntimeError):
    """A compiler or a device runtime is missing or has failed."""
