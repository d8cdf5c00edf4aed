"""Compiled loops that cost nothing to import."""

import logging
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything but the assumption that no value is NaN or infinite.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "afn"}


@cache
def _announce_compiling() -> None:
    """Log once if anything has to be compiled rather than loaded."""
    from numba.core import event

    class Listener(event.Listener):
        told = False

        def on_start(self, _: Any) -> None:
            if not self.told:
                self.told = True
                logging.getLogger("recon").info("Compiling kernels for this machine, as on any first run.")

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Listener())


@cache
def _warn_of_no_cache() -> None:
    logging.getLogger("recon").warning("Compiled kernels cannot be kept. Set NUMBA_CACHE_DIR to a writable folder.")


class _Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        update_wrapper(self, function)

    @cached_property
    def _compiled(self) -> Any:
        import numba

        _announce_compiling()
        # Without numba's runtime a kernel cannot allocate, but neither does it count references at every call.
        compiled = numba.njit(self._function, nogil=True, fastmath=_FAST_MATH, error_model="numpy", _nrt=False)
        try:
            compiled.enable_caching()
        except RuntimeError:  # as in a container whose home folder is read-only too
            _warn_of_no_cache()
        return compiled

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self._compiled._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)


def kernel(function: Function) -> Function:
    """Compile a function with numba on its first call, cached on disk and free of the GIL.

    A kernel is plain loops over arrays that the caller allocates. That also keeps a user's first run short.
    """
    return cast(Function, _Kernel(function))
