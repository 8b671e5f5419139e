"""Runs the checks and prints the report."""

import contextlib
import getpass
import importlib.metadata
import os
import platform
import re
import time

import numpy as np

import rpp3d
from rpp3d.arrays.allocator import Device
from rpp3d.backends import registry
from rpp3d.cli.devices import BACKENDS, Transfer, find_backend
from rpp3d.cli.selftest.references import Array

_PACKAGES = re.compile(r"numpy|torch|(amd-)?cupy.*|hip-python|rocm|cuda-bindings|ziglang")
_SETTINGS = re.compile(
    r"RPP3D_(CHECK_BOUNDS|NUM_THREADS)|ROCM_(PATH|HOME)|HSA_(OVERRIDE_GFX_VERSION|XNACK)"
    r"|(HIP|ROCR|CUDA)_VISIBLE_DEVICES|HIPRTC_COMPILE_OPTIONS_APPEND"
)


def selftest(backend: str | None) -> int:
    from rpp3d.cli.selftest.checks import checks  # which imports most of the package

    start = time.perf_counter()
    _show(_about_machine())
    device = _open([backend] if backend else list(BACKENDS))
    if device is None:
        print("FAILED: no back end to test")
        return 1
    print()
    failures, everything = 0, checks()
    for check in everything:
        # A fault on an AMD GPU ends the process, so the name goes out first.
        print(f"{check.name:<44}", end="", flush=True)
        try:
            with device.side_stream() if check.side_stream else contextlib.nullcontext():
                got, expected = check.run(device)
                passed, verdict = _compare(device.get(got), expected, check.tolerance)
        except Exception as error:  # whatever went wrong belongs in the report
            passed, verdict = False, f"{type(error).__name__}: {error}"
        failures += not passed
        print("ok    " if passed else "FAILED", _anonymous(verdict), flush=True)
    summary = f"FAILED: {failures} of" if failures else "passed: all"
    print(f"\n{summary} {len(everything)} checks, in {time.perf_counter() - start:.0f} s")
    return int(failures > 0)


def _open(kinds: list[str]) -> Transfer | None:
    """Opens the first back end that is there, without a probe: a faulty one is the one to test."""
    for kind in kinds:
        try:
            device = find_backend(kind)
        except rpp3d.Error as error:
            _show({f"no {kind}": error})
            continue
        backend = registry.backend(Device(kind))
        facts: dict[str, object] = {"back end": kind, "device": device.description}
        facts["architecture"] = backend.arch
        if about := getattr(backend, "about", None):  # the CPU has no runtime
            facts |= {"wavefront": backend.wavefront, **about()}
        _show(facts | {"compiler": backend.compiler.identity.partition("\n")[0]})
        return device
    return None


def _about_machine() -> dict[str, object]:
    system = platform.platform()
    with contextlib.suppress(OSError):
        system = f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {system}"
    packages = {
        f"{package.name} {package.version}"
        for package in importlib.metadata.distributions()
        if _PACKAGES.fullmatch((package.name or "").replace("_", "-"))
    }
    settings = [f"{k}={v}" for k, v in sorted(os.environ.items()) if _SETTINGS.fullmatch(k)]
    return {
        "rpp3d": rpp3d.__version__,
        "Python": f"{platform.python_implementation()} {platform.python_version()}",
        "system": system,
        "packages": ", ".join(sorted(packages)),
        "settings": " ".join(settings) or "none",
    }


def _show(facts: dict[str, object]) -> None:
    for name, value in facts.items():
        print(f"{name:<14}{_anonymous(str(value))}", flush=True)


def _anonymous(text: str) -> str:
    """Takes the home folder out of a text, and the user's name out of any other path."""
    home = os.path.expanduser("~")
    for folder in sorted({home, os.path.realpath(home)} - {"/"}, key=len, reverse=True):
        text = re.sub(rf"(?<![\w/.-]){re.escape(folder)}(?![\w.-])", "~", text)
    text = re.sub(r"/home/[^/\s]+", "/home/USER", text)
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        name = re.compile(rf"(?<![^\W_]){re.escape(getpass.getuser())}(?![^\W_])")
        text = re.sub(r"/\S+", lambda path: name.sub("USER", path[0]), text)
    return text


def _compare(got: Array, expected: Array, tolerance: float) -> tuple[bool, str]:
    if got.shape != expected.shape or (not tolerance and got.dtype != expected.dtype):
        return False, f"got {got.dtype} {got.shape}; expected {expected.dtype} {expected.shape}"
    with np.errstate(all="ignore"):
        errors = abs(got.astype(float) - expected)
    errors[np.isnan(errors)] = np.inf
    verdict = f"worst error {errors.max():.1e}, allowed {tolerance:g}"
    wrong = np.argwhere(errors > tolerance)
    if not len(wrong):
        return True, verdict
    worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    box = ", ".join(f"{a}:{b + 1}" for a, b in zip(wrong.min(0), wrong.max(0), strict=True))
    return False, (
        f"{verdict}\n    {len(wrong)} of {got.size} values differ, within [{box}] of {got.shape}"
        f"\n    at {worst} it is {got[worst]}; expected {expected[worst]}"
    )
