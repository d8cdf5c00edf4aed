"""The description of each model's world coordinate frame, such as east-north-up, which a scene keeps in its extras."""

from typing import Any

from recon.core import Scene

WORLD_FRAMES_KEY = "level"
"""The key in `scene.extras` of a list with a dict of plain data for each model."""


def describe_world_frame(scene: Scene, model: int) -> dict[str, Any]:
    """Return the description of the frame of the model with this index; empty if no step has given one."""
    frames = scene.extras.get(WORLD_FRAMES_KEY, [])
    return frames[model] if model < len(frames) else {}


def forget_world_frames(scene: Scene) -> Scene:
    """Return the scene without the descriptions, for when its models have been moved or replaced."""
    return scene.replace(extras={key: value for key, value in scene.extras.items() if key != WORLD_FRAMES_KEY})
