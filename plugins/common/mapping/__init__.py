"""Incremental structure from motion: from verified matches, or tracked video frames, to poses.

`incremental` has the whole order, and is the place to start reading. It works on the graph in `correspondences`.
`registration` chooses the next views, `view_pose` estimates the pose of each, and `refinement` adjusts the model.
For consecutive frames, `video` gets its correspondences from the tracker in `klt`.

A model is a `Bundle` in which the pose of an unregistered view is NaN. An error in sigmas is one in pixels, divided by
the standard deviation of its keypoint's position.
"""
