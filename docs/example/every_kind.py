"""A minimal stage of each kind, to copy from. The tutorial's package has the refiner and the matcher."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from recon import core
from recon.core import Array, Context, Group, LocalModel, PairStatus, Scene, View
from recon.geometry.poses import centres_of
from recon.plugins.common.descriptors import quantized
from recon.plugins.common.images import read_grey, read_mask
from recon.plugins.common.networks.backbone import Prediction, local_model
from recon.plugins.common.networks.framing import Canvas
from recon.plugins.common.pairs import group_matches, pair_arguments, verified
from recon.plugins.common.tracks import build_tracks
from recon.plugins.common.verification import infer, with_models


@dataclass(frozen=True)
class Jpegs(core.Source):
    """Reads the JPEG files in images/, which must all come from one camera."""

    def run(self, scene: Scene, context: Context) -> Scene:
        paths = sorted(context.input.glob("images/*.jpg"))
        if not paths:
            raise core.InputError(f"There are no JPEG files in {context.input / 'images'}.")
        with Image.open(paths[0]) as image:
            size = image.size
        views = core.Views.listed(
            name=[path.name for path in paths],
            path=paths,
            key=[hashlib.sha256(path.read_bytes()).hexdigest() for path in paths],
            size=[size] * len(paths),
            camera=np.zeros(len(paths), int),
        )
        return Scene(views, core.Cameras.guessed(size))


@dataclass(frozen=True)
class Thumbnails(core.Retriever):
    """Proposes every pair, and scores it by the correlation of its thumbnails."""

    def run(self, scene: Scene, context: Context) -> Scene:
        count = len(scene.views)
        thumbnails = context.map("thumbnails", get_thumbnail, [(scene.views[row],) for row in range(count)])
        first, second = np.triu_indices(count, 1)
        score = np.corrcoef(thumbnails)[first, second].clip(0, 1)
        return scene.replace(candidates=core.Candidates.untried(np.column_stack([first, second]), score))


def get_thumbnail(context: Context, view: View) -> Array:
    return context.remember(make_thumbnail, view)


def make_thumbnail(context: Context, view: View) -> Array:
    return read_grey(view, (16, 12)).ravel()


@dataclass(frozen=True)
class MatchAll(core.GraphBuilder):
    """Matches and verifies every candidate at effort 0."""

    def run(self, scene: Scene, context: Context) -> Scene:
        tasks = [pair_arguments(scene, pair, 0) for pair in scene.candidates.pairs]
        geometries = context.map("matching", verified, tasks)
        inliers = np.array([len(geometry) for geometry in geometries])
        candidates = scene.candidates.replace(
            status=np.where(inliers > 0, PairStatus.VERIFIED, PairStatus.REJECTED),
            inliers=inliers,
            fundamental=np.stack([geometry.fundamental for geometry in geometries]),
        )
        return scene.replace(candidates=candidates)


@dataclass(frozen=True)
class FieldOfView(core.Calibrator):
    """Sets each focal length that is not fixed from a known field of view."""

    degrees: float = 60.0
    """The horizontal field of view."""

    def run(self, scene: Scene, context: Context) -> Scene:
        cameras = scene.cameras
        focal = cameras.size[:, 0] / 2 / np.tan(np.radians(self.degrees) / 2)
        cameras = cameras.with_focal(np.where(cameras.fixed, cameras.focal, focal))
        return scene.replace(cameras=cameras.replace(calibrated=np.ones(len(cameras), bool)))


@dataclass(frozen=True)
class Windows(core.Clusterer):
    """Makes groups of consecutive views, each of which shares half of its views with the next."""

    size: int = 8
    """The number of views in a group."""

    def run(self, scene: Scene, context: Context) -> Scene:
        rows = np.arange(len(scene.views))
        stride = self.size // 2
        groups = [rows[start : start + self.size] for start in range(0, max(len(rows) - stride, 1), stride)]
        return with_models(scene, infer(scene, context, groups))


@dataclass(frozen=True)
class Largest(core.Merger):
    """Takes the poses of the largest local model, and leaves the other views unregistered."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if not scene.locals:
            return scene.replace(poses=core.Poses.unknown(len(scene.views)))
        return adopt_model(scene, max(scene.locals, key=len))


def adopt_model(scene: Scene, model: LocalModel) -> Scene:
    """Take a local model's poses as the scene's, and its intrinsics too."""
    poses = core.Poses.unknown(len(scene.views)).assign(model.view, cam_from_world=model.cam_from_local, component=0)
    cameras = scene.cameras.assign(scene.views.camera[model.view], params=model.cameras.params)
    return scene.replace(poses=poses, cameras=cameras)


@dataclass(frozen=True)
class OneGroup(core.Mapper):
    """Has the backbone reconstruct all the views at once."""

    def run(self, scene: Scene, context: Context) -> Scene:
        [result] = infer(scene, context, [np.arange(len(scene.views))])
        if result is None:
            raise core.NothingReconstructed("The backbone could not reconstruct the views.")
        scene = adopt_model(scene, result.model).replace(edges=core.Edges.of(result.pairs, result.weight))
        return scene.with_tracks("one-group", triangulate_matches(scene, context))


@dataclass(frozen=True)
class StrongPairs(core.Linker):
    """Adds an edge for each verified pair that has many matches and both its views in one component."""

    min_inliers: int = 100
    """The number of matches that a pair needs."""

    def run(self, scene: Scene, context: Context) -> Scene:
        candidates = scene.candidates
        strong = candidates.verified & (candidates.inliers >= self.min_inliers)
        pairs = candidates.pairs[strong & scene.poses.together(candidates.pairs)]
        edges = core.Edges.of(pairs, weight=np.full(len(pairs), 0.5))
        return scene.replace(edges=core.Edges.concatenate([scene.edges, edges]))


@dataclass(frozen=True)
class FromMatches(core.Tracker):
    """Joins the verified matches into tracks."""

    def run(self, scene: Scene, context: Context) -> Scene:
        return scene.with_tracks("from-matches", triangulate_matches(scene, context))


def triangulate_matches(scene: Scene, context: Context) -> core.Tracks:
    """Build tracks from the verified pairs that have both views in one component."""
    candidates = scene.candidates
    usable = candidates.select(candidates.verified & scene.poses.together(candidates.pairs))
    tasks = [pair_arguments(scene, pair, effort) for pair, effort in zip(usable.pairs, usable.effort, strict=True)]
    return build_tracks(scene, usable.pairs, context.map("matching", verified, tasks))


@dataclass(frozen=True)
class FewPoints(core.Assessor):
    """Flags the registered views that see few points."""

    min_points: int = 50
    """The number of points that a view must see."""

    def run(self, scene: Scene, context: Context) -> Scene:
        points = scene.tracks.select(~scene.tracks.virtual)
        weak = np.bincount(points.view, minlength=len(scene.views)) < self.min_points
        flags = np.where(weak & scene.poses.posed, "it sees few points", "")
        verdict = "partial" if weak.any() else "sound"
        return scene.replace(assessment=core.Assessment(verdict, f"{weak.sum()} views see few points.", flags))


@dataclass(frozen=True)
class Centres(core.Exporter):
    """Writes the camera centres of the largest model to centres.csv."""

    files = ("centres.csv",)

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        poses = scene.poses.cam_from_world[scene.poses.component == 0]
        np.savetxt(folder / "centres.csv", centres_of(poses), delimiter=",")


@dataclass(frozen=True)
class OpenCvSift(core.Extractor):
    """OpenCV's SIFT, with the same features at every effort."""

    def extract(self, view: View, effort: int, context: Context) -> core.Features:
        if effort > 0:
            return context.features(view, effort - 1)
        mask = read_mask(view)
        mask = None if mask is None else mask.astype(np.uint8)
        keypoints, descriptors = cv2.SIFT_create().detectAndCompute(read_grey(view), mask)
        if not keypoints:
            descriptors = np.empty((0, 128))
        pixels = np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2))
        return core.Features(
            pixels=pixels + 0.5,  # OpenCV has the first pixel's centre at (0, 0)
            descriptors=quantized(descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True)),
            scale=np.array([keypoint.size for keypoint in keypoints]),
            sigma=np.full(len(keypoints), 0.5),
            site=np.arange(len(keypoints)),
        )


@dataclass(frozen=True)
class ByCount(core.Judge):
    """Has more confidence in a pair the more verified matches it has."""

    def judge(self, group: Group, context: Context) -> Array:
        counts = np.array([len(geometry) for geometry in group_matches(context, group)])
        return counts / (counts + 100)


@dataclass(frozen=True)
class Network(core.Backbone):
    """Runs a feed-forward network on upright images of one size, and maps its prediction back to the views."""

    learned = True

    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        canvas = Canvas(group.views, group.cameras.select(group.views.camera), side=224, patch=14)
        model = local_model(canvas, self.predict(canvas.images()), "network")
        return model if len(model) > 1 else None

    def predict(self, images: Array) -> Prediction:
        """Run your network here. This placeholder puts every camera at the origin, facing a wall."""
        count, height, width, _ = images.shape
        cam_from_local = np.tile(np.eye(3, 4), (count, 1, 1))
        focal = np.full((count, 2), float(width))
        depth = np.ones((count, height, width))
        confidence = np.ones_like(depth)
        return Prediction(cam_from_local, focal, depth, confidence)


@dataclass(frozen=True)
class Coarse(core.DepthEstimator):
    """Returns the coarse depth that the model already has."""

    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> core.DepthMap:
        return core.DepthMap(model.depth[0], model.confidence[0])
