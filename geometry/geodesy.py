"""Convert GPS positions to Cartesian coordinates, on the WGS 84 ellipsoid.

A GPS position is latitude and longitude in degrees, and height in metres. A height of NaN counts as 0.
"""

import numpy as np

from recon.geometry.arrays import Array

_EQUATORIAL_RADIUS_M = 6378137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3


def to_earth_centred(gps: Array) -> Array:
    """Convert (..., 3) GPS positions to (..., 3) Earth-centred, Earth-fixed (ECEF) coordinates in metres."""
    latitude = np.radians(gps[..., 0])
    longitude = np.radians(gps[..., 1])
    height = np.nan_to_num(gps[..., 2])
    prime_vertical_radius = _EQUATORIAL_RADIUS_M / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    distance_from_axis = (prime_vertical_radius + height) * np.cos(latitude)
    x = distance_from_axis * np.cos(longitude)
    y = distance_from_axis * np.sin(longitude)
    z = (prime_vertical_radius * (1 - _ECCENTRICITY_SQUARED) + height) * np.sin(latitude)
    return np.stack([x, y, z], axis=-1)


def to_east_north_up(gps: Array, origin: Array) -> Array:
    """Convert (..., 3) GPS positions to (..., 3) metres east, north and up (ENU) from the (3,) position `origin`."""
    latitude, longitude = np.radians(origin[:2])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    up = np.array([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)])
    north = np.cross(up, east)
    offsets = to_earth_centred(gps) - to_earth_centred(origin)
    return offsets @ np.array([east, north, up]).T
