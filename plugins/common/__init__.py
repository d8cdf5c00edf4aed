"""The structure-from-motion library that stages of several kinds share.

Its packages, in the order that data meets them:

- `images`: reading a view's pixels and mask, and undistorting them.
- `descriptors`: quantizing feature descriptors, and matching them by nearest neighbours.
- `pairs`: two-view geometry, the view graph, doppelgangers, and cutting the graph into groups.
- `calibration`: choosing camera models, and deciding which views share a camera.
- `mapping`: from verified matches to poses, by incremental mapping, registration and KLT tracking.
- `networks`: loading and running networks, and turning their predictions into local models.
- `local_models`: depth grids, covisibility, and motion averaging over local models.
- `verification`: running the backbone on groups, verifying its local models, and reconnecting components.
- `tracks`: joining matches into tracks, and triangulating them.
- `adjustment`: bundle adjustment of a whole scene, with known poses and keyframes.
- `results`: a finished scene as exports and messages need it.
- `formats`: reading and writing COLMAP models and PLY files.

Other packages' plugins may use the names that the manual lists as the public API.
"""
