"""Turning off the libraries' own thread pools, which would only compete with a run's tasks for the cores."""

from collections.abc import Callable


def limit_library_threads() -> Callable[[], None]:
    """Keep BLAS and OpenCV to the thread that calls them. Returns the function that undoes this."""
    import cv2
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be limited.
    import threadpoolctl

    blas_limits = threadpoolctl.threadpool_limits(1, "blas")
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)

    def restore() -> None:
        blas_limits.restore_original_limits()
        cv2.setNumThreads(opencv_threads)

    return restore
