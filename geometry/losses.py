"""Robust loss functions."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.jit import kernel

_SQUARED, _HUBER, _CAUCHY, _ARCTAN = range(4)
_CODES = {"squared": _SQUARED, "huber": _HUBER, "cauchy": _CAUCHY, "arctan": _ARCTAN}


@dataclass(frozen=True)
class Loss:
    """A robust function of a residual's squared length, as Ceres defines it."""

    name: Literal["squared", "huber", "cauchy", "arctan"] = "squared"
    """Which function."""
    scale: float = 1.0
    """Where it departs from the squared loss: a residual's length, or for arctan, its squared length."""

    @property
    def code(self) -> int:
        """The number by which `loss_slope` knows the function."""
        return _CODES[self.name]

    def cost(self, squares: Array) -> Array:
        """Return the (m,) costs of residuals with (m,) squared lengths."""
        limit = self.scale**2
        if self.name == "huber":
            return np.where(squares <= limit, squares, 2 * self.scale * np.sqrt(squares) - limit)
        if self.name == "cauchy":
            return limit * np.log1p(squares / limit)
        if self.name == "arctan":
            return self.scale * np.arctan2(squares, self.scale)
        return squares

    def slope(self, squares: Array) -> Array:
        """Return the cost's derivatives by squared lengths of any shape: the weights in the normal equations."""
        slopes = np.array(squares, order="C")
        _replace_by_slopes(self.code, float(self.scale), slopes.reshape(-1))
        return slopes


@kernel
def loss_slope(code: int, scale: float, square: float) -> float:
    """`Loss.slope` for one squared length."""
    if code == _HUBER:
        return scale / max(math.sqrt(square), scale)
    if code == _CAUCHY:
        return scale * scale / (scale * scale + square)
    if code == _ARCTAN:
        return scale * scale / (scale * scale + square * square)
    return 1.0


@kernel
def _replace_by_slopes(code: int, scale: float, squares: Array) -> None:
    for i in range(len(squares)):
        squares[i] = loss_slope(code, scale, squares[i])
