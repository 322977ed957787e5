"""The nodes: each unpacks its inputs, calls `kinemask`, and packs the result.

They import `kinemask`'s heavy modules when they run, so the host starts at once and every node
registers even if a library is broken.
"""

from . import host, models
from .drafting import ControlVideo, DenseVelocity, Draft, DraftMotion
from .editing import Arrows, EventPrompt, Select, Sweep, VelocityMask
from .loaders import LoadBackbone, LoadBackboneFiles, LoadControlNet, LoadSAM2
from .patching import ApplyControlNet, Guide
from .previews import Previews
from .rendering import Sampler
from .routes import add_routes

_NODES = (
    Arrows,
    LoadSAM2,
    Select,
    Sweep,
    VelocityMask,
    EventPrompt,
    LoadBackbone,
    LoadBackboneFiles,
    LoadControlNet,
    Sampler,
    Draft,
    DraftMotion,
    DenseVelocity,
    Guide,
    ApplyControlNet,
    ControlVideo,
)
NODE_CLASS_MAPPINGS = {f"KineMask{node.__name__}": node for node in _NODES}
NODE_DISPLAY_NAME_MAPPINGS = {name: f"KineMask {node.TITLE}" for name, node in NODE_CLASS_MAPPINGS.items()}


def install() -> None:
    if host.present():
        host.add_model_folder("sam2")
        host.add_examples()
        add_routes(*host.web_server(), Previews(host.picture_path, host.load_picture, models.segmenter))
