"""The pretrained models that recon can install: where their code and weights come from, and under which licence."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Code:
    """One folder of a GitHub repository, at a fixed commit."""

    repository: str
    """As OWNER/NAME."""
    commit: str
    folder: str
    """Relative to the repository's root."""
    destination: str = ""
    """Where it goes on the import path. By default, under its own name."""

    @property
    def url(self) -> str:
        """The address of the commit's archive."""
        return f"https://github.com/{self.repository}/archive/{self.commit}.tar.gz"


@dataclass(frozen=True)
class Model:
    """One set of weights, and what it takes to run them."""

    kind: str
    """The kind of the stage that runs it, such as `backbone`."""
    stage_name: str
    """That stage's name within its kind."""
    licence: str
    source: str
    """A Hugging Face repository, or the URL of a folder."""
    files: tuple[str, ...] = ("model.safetensors",)
    """The weights, then any other file that is needed to build the network."""
    code: tuple[Code, ...] = ()
    """The authors' code, which is installed beside the weights."""
    packages: tuple[str, ...] = ()
    """Requirements from PyPI, which are installed beside the code without their dependencies."""
    imports: tuple[str, ...] = ()
    """The modules that the code imports beyond the extra `learned`. The user installs them."""
    revision: str = "main"
    """The branch or commit of the Hugging Face repository."""
    tried: bool = False
    """Whether recon's adapter has ever been run with these weights."""

    @property
    def stage(self) -> str:
        """The stage that runs it as users write it, such as `backbone.vggt`."""
        return f"{self.kind}.{self.stage_name}"


_VGGT = (Code("facebookresearch/vggt", "44b3afbd1869d8bde4894dd8ea1e293112dd5eba", "vggt"),)
_OMEGA = (Code("facebookresearch/vggt-omega", "39a0cb8af88554f15ddcb5354cd52bde588fa014", "vggt_omega"),)
_PI3 = (Code("yyfz/Pi3", "9fa3ddb3f8d53041f8b2738df404f62223bbaa7b", "pi3"),)
_DA3 = (Code("ByteDance-Seed/Depth-Anything-3", "2c21ea849ceec7b469a3e62ea0c0e270afc3281a", "src/depth_anything_3"),)
_MAPANYTHING = (Code("facebookresearch/map-anything", "f7ebafb4d8349776705aaa686cf928988d1bd7f4", "mapanything"),)
_SALAD = (
    Code("serizba/salad", "e5930053a63c734c2ccbe05aac0aa3ce913edf7f", "models/aggregators", "salad_aggregators"),
    Code("facebookresearch/dinov2", "b8931f7bf91576930313be2c6d6af376033b35f0", "dinov2"),
)
_DOPPELGANGERS = (
    Code("doppelgangers25/doppelgangers-plusplus", "f58d86ab6de1ee177ebcabefd444fb86b02297f9", "mast3r"),
    Code("naver/dust3r", "9869e71f9165aa53c53ec0979cea1122a569ade4", "dust3r", "dust3r/dust3r"),
    Code("naver/croco", "743ee71a2a9bf57cea6832a9064a70a0597fcfcb", "models", "dust3r/croco/models"),
)
_WEIGHTS_AND_CONFIG = ("model.safetensors", "config.json")
_APACHE = "Apache-2.0"
_NON_COMMERCIAL = "CC BY-NC 4.0: non-commercial"


def _mapanything(licence: str, source: str) -> Model:
    return Model(
        "backbone",
        "mapanything",
        licence,
        source,
        files=_WEIGHTS_AND_CONFIG,
        code=_MAPANYTHING,
        packages=("uniception==0.1.7",),
        imports=("torchvision", "timm", "jaxtyping"),
    )


MODELS = {
    "da3": Model("backbone", "da3", _APACHE, "depth-anything/DA3-BASE", code=_DA3),
    "da3-small": Model("backbone", "da3", _APACHE, "depth-anything/DA3-SMALL", code=_DA3),
    "da3-large": Model("backbone", "da3", _NON_COMMERCIAL, "depth-anything/DA3-LARGE-1.1", code=_DA3),
    "pi3": Model("backbone", "pi3", _NON_COMMERCIAL, "yyfz233/Pi3", code=_PI3),
    "pi3x": Model("backbone", "pi3", _NON_COMMERCIAL, "yyfz233/Pi3X", code=_PI3),
    "vggt": Model("backbone", "vggt", _NON_COMMERCIAL, "facebook/VGGT-1B", files=("model.pt",), code=_VGGT),
    "vggt-commercial": Model(
        "backbone", "vggt", "VGGT License: no military use; gated", "facebook/VGGT-1B-Commercial", code=_VGGT
    ),
    "vggt-omega": Model(
        "backbone",
        "vggt-omega",
        "FAIR Noncommercial Research License, also on its outputs; gated",
        "facebook/VGGT-Omega",
        files=("vggt_omega_1b_512.pt",),
        code=_OMEGA,
    ),
    "mapanything": _mapanything(_NON_COMMERCIAL, "facebook/map-anything"),
    "mapanything-apache": _mapanything(_APACHE, "facebook/map-anything-apache"),
    "dinov2": Model(
        "retrieve",
        "dino",
        _APACHE,
        "facebook/dinov2-small",
        files=_WEIGHTS_AND_CONFIG,
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        tried=True,
    ),
    "dinov3": Model(
        "retrieve",
        "dino",
        "DINOv3 License: no military use; gated",
        "facebook/dinov3-vits16-pretrain-lvd1689m",
        files=_WEIGHTS_AND_CONFIG,
    ),
    "salad": Model(
        "retrieve",
        "salad",
        "GPL-3.0",
        "https://github.com/serizba/salad/releases/download/v1.0.0",
        files=("dino_salad.ckpt",),
        code=_SALAD,
    ),
    "doppelgangers": Model(
        "judge",
        "doppelgangers",
        "CC BY-NC-SA 4.0: non-commercial",
        "doppelgangers25/doppelgangers_plusplus",
        files=("checkpoint-dg+visym.pth",),
        code=_DOPPELGANGERS,
    ),
    "aliked": Model("features", "aliked", "BSD-3-Clause", "kornia/aliked", files=("aliked-n16.pth",)),
    "disk": Model("features", "disk", _APACHE, "kornia/disk", files=("depth-save.pth",)),
    "lightglue-aliked": Model("matcher", "lightglue", _APACHE, "kornia/lightglue", files=("aliked_lightglue.pth",)),
    "lightglue-disk": Model("matcher", "lightglue", _APACHE, "kornia/lightglue", files=("disk_lightglue.pth",)),
    "vggsfm": Model("tracks", "deep", _NON_COMMERCIAL, "facebook/VGGSfM", files=("vggsfm_v2_tracker.pt",), code=_VGGT),
}
"""The models by name, in order of preference: a stage's default is the first of its models that is installed."""
