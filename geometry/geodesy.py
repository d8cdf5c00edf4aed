"""GPS positions as metres, on the WGS 84 ellipsoid."""

import numpy as np

from recon.geometry.arrays import Array

_RADIUS = 6378137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3


def to_earth_centred(gps: Array) -> Array:
    """Rows of latitude, longitude (degrees) and height as Earth-centred coordinates. An unknown height is 0."""
    latitude, longitude = np.radians(gps[..., 0]), np.radians(gps[..., 1])
    height = np.nan_to_num(gps[..., 2])
    normal = _RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    ring = (normal + height) * np.cos(latitude)
    polar = (normal * (1 - _ECCENTRICITY_SQUARED) + height) * np.sin(latitude)
    return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), polar], axis=-1)


def to_east_north_up(gps: Array, origin: Array) -> Array:
    """GPS positions as metres east, north and up from another."""
    latitude, longitude = np.radians(origin[:2])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    up = np.array([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)])
    return (to_earth_centred(gps) - to_earth_centred(origin)) @ np.array([east, np.cross(up, east), up]).T
