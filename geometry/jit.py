"""The `kernel` decorator: loops that numba compiles on their first call, so that they cost nothing to import."""

import logging
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from typing import Any, TypeVar, cast

import numpy as np

from recon.geometry.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# All of LLVM's fast-math flags but the assumption that no value is NaN or infinite.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "afn"}


@cache
def _announce_compiling() -> None:
    """Log once if anything has to be compiled rather than loaded."""
    from numba.core import event

    class Listener(event.Listener):
        announced = False

        def on_start(self, _: Any) -> None:
            if not self.announced:
                self.announced = True
                logging.getLogger("recon").info("Compiling kernels for this machine, as on any first run.")

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Listener())


@cache
def _warn_of_no_cache() -> None:
    logging.getLogger("recon").warning("Compiled kernels cannot be kept. Set NUMBA_CACHE_DIR to a writable folder.")


class _Kernel:
    """A function that is compiled when it is first needed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        update_wrapper(self, function)

    @cached_property
    def _compiled(self) -> Any:
        import numba

        import recon.geometry.simd_lowering  # noqa: F401

        _announce_compiling()
        # Without numba's runtime a kernel cannot allocate, but neither does it count references at every call.
        options = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy", "_nrt": False, "forceinline": True}
        compiled = numba.njit(self._function, no_cfunc_wrapper=True, **options)
        try:
            compiled.enable_caching()
        except RuntimeError:  # as in a container whose home folder is read-only too
            _warn_of_no_cache()
        return compiled

    @property
    def _numba_type_(self) -> Any:
        """The type that numba sees, which lets one kernel call another."""
        return self._compiled._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)


def kernel(function: Function) -> Function:
    """Compile a function with numba on its first call, cached on disk and free of the GIL.

    A kernel cannot allocate: it is plain loops over arrays that the caller provides. That keeps compilation short.
    """
    return cast(Function, _Kernel(function))


def as_kernel_array(array: Array, dtype: Any = np.float64) -> Array:
    """Return an array as a contiguous one of a given type, so that a kernel is compiled for only one kind."""
    return np.ascontiguousarray(array, dtype)
