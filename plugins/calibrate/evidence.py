"""Estimating intrinsics by adjusting several groups' models together, and voting on which cameras to split."""

import numpy as np

from recon.core import Array, Cameras, Tracks
from recon.geometry.adjustment import adjust
from recon.geometry.arrays import offsets_of
from recon.geometry.bundle import Bundle
from recon.geometry.problem import Adjustment
from recon.plugins.common.calibration.camera_models import estimate_focal_std, required_intrinsics, select_camera_model
from recon.plugins.common.mapping.refinement import LOSS

_MIN_REGISTERED_VIEWS = 3  # a smaller model says nothing about intrinsics
_MAX_LOG_FOCAL_DISAGREEMENT = 0.15  # of a model from the best-constrained one, for the two to be adjusted together


class Evidence:
    """The groups' models so far, how well they constrain each focal length, and their votes on splitting a camera."""

    def __init__(self, cameras: Cameras) -> None:
        self.models: list[Bundle] = []
        """The models that kept the scene's cameras."""
        self.view_focals: dict[int, float] = {}
        """The focal length of each view that was registered with a camera of its own."""
        self._cameras = cameras
        self._focal_information = np.zeros((0, len(cameras)))  # one over each variance, with a row for each model
        self._split_votes = np.zeros(len(cameras))  # the registered views for a split, less those against it

    @property
    def split(self) -> Array:
        """(cameras,) mask of the cameras whose views should get one each."""
        return self._split_votes > 0

    @property
    def focal_std(self) -> Array:
        """(cameras,) the standard deviation of each log focal length, over all the models. Huge without any."""
        return self._focal_information.sum(0).clip(1e-9) ** -0.5

    def add(self, model: Bundle, views: Array, camera: Array) -> None:
        """Add a group's model. `views` and `camera` are the rows in the scene of its views and of their cameras."""
        registered_views = np.bincount(camera, model.registered, len(self._cameras))
        has_split_cameras = len(model.cameras) > len(self._cameras)
        if has_split_cameras:
            self._split_votes += np.where(self._cameras.assumed, registered_views, 0)
            focals = model.cameras.focal[model.camera]
            self.view_focals.update(zip(views[model.registered].tolist(), focals[model.registered], strict=True))
        elif model.registered.sum() >= _MIN_REGISTERED_VIEWS:
            self._split_votes -= registered_views
            self.models.append(model)
            information = estimate_focal_std(model, LOSS).clip(1e-9) ** -2 * (registered_views > 0)
            self._focal_information = np.vstack([self._focal_information, information])

    def adjust_models_together(self) -> Cameras:
        """Adjust the models that agree as one bundle with shared cameras, select the camera models, and return them."""
        cameras = self._choose_best_constrained_cameras()
        bundle = _concatenate_models(_select_agreeing_models(self.models, cameras), cameras)
        bundle = adjust(bundle, Adjustment(required_intrinsics(cameras), LOSS, iterations=10, tolerance=1e-3))
        bundle, free = select_camera_model(bundle, LOSS)
        bundle = adjust(bundle, Adjustment(free, LOSS, iterations=15, tolerance=1e-3, name="calibration"))
        return bundle.cameras

    def _choose_best_constrained_cameras(self) -> Cameras:
        """Take each camera from the model that constrains its focal length best."""
        params = np.array([model.cameras.params for model in self.models])
        best_model = self._focal_information.argmax(0)
        return self.models[0].cameras.replace(params=params[best_model, np.arange(len(best_model))])


def _select_agreeing_models(models: list[Bundle], cameras: Cameras) -> list[Bundle]:
    """The models whose focal lengths are close to those of `cameras`, or else the closest one."""
    disagreements = []
    for model in models:
        log_ratios = np.log(model.cameras.focal / cameras.focal)
        disagreements.append(np.median(np.abs(log_ratios[model.camera])))
    limit = max(_MAX_LOG_FOCAL_DISAGREEMENT, min(disagreements))
    return [model for model, disagreement in zip(models, disagreements, strict=True) if disagreement <= limit]


def _concatenate_models(models: list[Bundle], cameras: Cameras) -> Bundle:
    """One bundle of several models, which have nothing in common but `cameras`."""
    first_views = offsets_of([len(model.camera) for model in models])[:-1]
    tracks = [
        model.tracks.replace(view=model.tracks.view + first_view)
        for model, first_view in zip(models, first_views, strict=True)
    ]
    return Bundle(
        cam_from_world=np.concatenate([model.cam_from_world for model in models]),
        camera=np.concatenate([model.camera for model in models]),
        cameras=cameras,
        tracks=Tracks.concatenate(tracks),
    )
