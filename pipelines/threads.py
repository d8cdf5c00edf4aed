"""One thread a core. Work is spread as tasks, so the libraries' own thread pools would only compete."""

from collections.abc import Callable


def limit_library_threads() -> Callable[[], None]:
    """Keep BLAS and OpenCV to the thread that calls them. Returns the function that undoes this."""
    import cv2
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be limited.
    import threadpoolctl

    limits, opencv_threads = threadpoolctl.threadpool_limits(1, "blas"), cv2.getNumThreads()
    cv2.setNumThreads(1)

    def restore() -> None:
        limits.restore_original_limits()
        cv2.setNumThreads(opencv_threads)

    return restore
