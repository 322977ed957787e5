"""ControlNet files: ours, which say what they are, and public ones, which do not."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors.torch import save_file

from ..backbones import FAMILIES, Backbone
from ..base import defaults, limits
from ..base.files import replacing
from ..base.types import Size
from ..errors import KineMaskError, first_line, required
from ..runtime import Weights
from ..runtime.kernels import Kernels
from ..runtime.state_dicts import BUILD_LOCK, Tensors, cast, check_shapes, load_strictly, read_tensors
from . import goal_force, public
from .network import ControlEncoder, ControlNet, Layout, width_of

VERSION = 1
METADATA_KEY = "kinemask"
FOLDER_FILE = "diffusion_pytorch_model.safetensors"
_SHARED = ("attention_head_dim", "text_embed_dim", "text_dim", "patch_size", "max_text_seq_length")


@dataclass(eq=False)
class Checkpoint:
    """A ControlNet file that has been checked but not yet read."""

    name: str
    layout: Layout
    tensors: Tensors = field(repr=False)  # mapped from the file
    encoding: str  # the signal that it was trained on
    control_weight: float
    backbone: str  # what it was trained on, for people to read
    stage: int | None = None
    scheduler: str | None = None  # the one that its authors sample with, if it is not the backbone's own
    clips: tuple[int, ...] | None = None  # the width, height and frame count that it was trained on
    lowest_level: float = 0.0  # the noise level below which it was not trained
    _loaded: dict[tuple[torch.dtype, bool], Weights[ControlNet]] = field(default_factory=dict, repr=False)

    def check(self, backbone: Backbone) -> None:
        if self.encoding == goal_force.SIGNAL:
            raise KineMaskError(
                f"{self.name} is Goal Force's ControlNet, for {self.backbone}. In ComfyUI, put it on that model with "
                "KineMask Apply ControlNet, as the goal_force template does."
            )
        trunk, config = self.layout.trunk, backbone.config
        differences = [
            ("family", self.layout.family, backbone.anatomy.family),
            ("width", self.layout.residual_width, width_of(config)),
            *((key, trunk.get(key), config.get(key)) for key in _SHARED),
        ]
        if trunk["num_layers"] > config["num_layers"]:
            differences.append(("layers", trunk["num_layers"], config["num_layers"]))
        if trunk["in_channels"] not in (config["in_channels"], config["out_channels"]):
            differences.append(("latent channels", trunk["in_channels"], config["in_channels"]))
        if trunk.get("use_learned_positional_embeddings"):
            differences += [
                (key, trunk[key], config.get(key)) for key in ("sample_width", "sample_height", "sample_frames")
            ]
        for what, ours, theirs in differences:
            if ours != theirs:
                raise KineMaskError(
                    f"The ControlNet {self.name} was made for {self.backbone} ({what} {ours}) and does not fit "
                    f"{backbone.source.name} ({what} {theirs})."
                )

    def shape_note(self, size: Size, frames: int) -> str | None:
        if self.clips and self.clips != (*size, frames):
            return "{} was trained at {}x{} with {} frames. Set those to match its training.".format(
                self.name, *self.clips
            )
        return None

    def encoder(self) -> ControlEncoder:
        """The control encoder alone, in float32 on the CPU."""
        tensors = {
            key.removeprefix("encoder."): each for key, each in self.tensors.items() if key.startswith("encoder.")
        }
        with BUILD_LOCK, torch.device("meta"):
            encoder = ControlEncoder(
                self.layout.encoder_channels, self.layout.width, tensors["patches.weight"].shape[-1]
            )
        load_strictly(encoder, tensors, self.name, torch.float32)
        return encoder.requires_grad_(False)

    def weights(self, dtype: torch.dtype, float8: bool = False) -> Weights[ControlNet]:
        """Each precision is read from the file, since casting loaded weights would keep their rounding."""
        if (dtype, float8) not in self._loaded:
            layout, tensors, name = self.layout, self.tensors, self.name
            self._loaded = {(dtype, float8): Weights(lambda _: _build(layout, tensors, name, dtype, float8))}
        return self._loaded[dtype, float8]


def save_controlnet(
    network: ControlNet,
    path: Path,
    backbone: str,
    stage: int,
    control_weight: float = defaults.CONTROL_WEIGHT,
    clips: tuple[int, ...] | None = None,
) -> None:
    metadata = {
        "version": VERSION,
        "backbone": backbone,
        "encoding": "velocity-mask",
        "stage": stage,
        "control_weight": control_weight,
        "clips": clips,
        "layout": asdict(network.layout),
    }
    with replacing(path) as scratch:
        save_file(network.state_dict(), scratch, {METADATA_KEY: json.dumps(metadata)})


def open_controlnet(path: Path | str, signal: str | None = None) -> Checkpoint:
    """`signal` is needed for a file without our metadata: shapes do not say what it was trained on."""
    path = defaults.NANO_FOLDER / "nano_controlnet.safetensors" if path == defaults.NANO else path
    path = Path(path) / FOLDER_FILE if Path(path).is_dir() else Path(path)
    tensors, metadata = read_tensors(path)
    try:
        if METADATA_KEY in metadata:
            checkpoint = _ours(path.name, tensors, metadata[METADATA_KEY], signal)
        elif goal_force.recognises(tensors):
            checkpoint = _goal_force(path.name, tensors, signal)
        else:
            checkpoint = _public(path.name, tensors, signal)
        _check_contents(checkpoint)
    except KineMaskError:
        raise
    except Exception as error:  # diffusers raises anything at a config of the wrong types
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise KineMaskError(f"The ControlNet {path.name} is malformed: {reason}.") from None
    return checkpoint


def _check_contents(checkpoint: Checkpoint) -> None:
    """Builds the network on the meta device, so that a small file cannot claim a huge amount of memory."""
    layout = checkpoint.layout
    if not 0 < layout.trunk["num_layers"] <= limits.CONTROLNET_LAYERS:
        raise ValueError(f"its layer count is not from 1 to {limits.CONTROLNET_LAYERS}")
    for key, value in layout.trunk.items():
        numbers = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, int | float)]
        if not all(abs(number) <= limits.CONTROLNET_DIMENSION for number in numbers):
            raise ValueError(f"its {key!r:.40} is past the limit of {limits.CONTROLNET_DIMENSION}")
    if not all(tensor.is_floating_point() for tensor in checkpoint.tensors.values()):
        raise ValueError("it holds tensors that are not floating-point")
    if not 0 <= checkpoint.control_weight <= limits.CONTROL_WEIGHT:
        raise ValueError(f"its control weight is not from 0 to {limits.CONTROL_WEIGHT}")
    if layout.family == goal_force.FAMILY:
        check_shapes(checkpoint.tensors, goal_force.shapes(layout), checkpoint.name)
        return
    with torch.device("meta"):
        network = ControlNet(layout)
        load_strictly(network, checkpoint.tensors, checkpoint.name)
    if sum(table.numel() for table in network.buffers() if table.is_meta) > limits.CONTROLNET_TABLES:
        raise ValueError(f"its position tables are past the limit of {limits.CONTROLNET_TABLES} values")


def _ours(name: str, tensors: Tensors, text: str, signal: str | None) -> Checkpoint:
    metadata = json.loads(text)
    if metadata["version"] != VERSION:
        raise KineMaskError(
            f"{name} has format {metadata['version']!r:.20}, and this release reads {VERSION}. Update KineMask."
        )
    layout = Layout(**metadata["layout"] | {"encoder_channels": tuple(metadata["layout"]["encoder_channels"])})
    encoding = metadata["encoding"]
    if layout.family not in FAMILIES or encoding not in defaults.SIGNALS:
        raise KineMaskError(
            f"{name} is a {layout.family!r:.40} ControlNet for {encoding!r:.40}, which this release cannot run."
        )
    if signal not in (None, encoding):
        raise KineMaskError(f"{name} was trained on the signal {encoding}, not {signal}.")
    weight, clips = float(metadata["control_weight"]), tuple(map(int, metadata.get("clips") or ())) or None
    if clips and len(clips) != 3:
        raise ValueError("its clips are not a width, a height and a frame count")
    return Checkpoint(name, layout, tensors, encoding, weight, metadata["backbone"], metadata["stage"], clips=clips)


def _public(name: str, tensors: Tensors, signal: str | None) -> Checkpoint:
    if public.MARKER not in tensors:
        raise KineMaskError(
            f"{name} is not a ControlNet in KineMask's, TheDenk's, Force Prompting's or Goal Force's layout."
        )
    if signal not in defaults.HOST_SIGNALS:
        raise KineMaskError(
            f"{name} does not say what it was trained on. Set the signal: {' or '.join(defaults.SIGNALS)}."
        )
    origin = public.origin_of(tensors)
    if signal != origin.signal:
        raise KineMaskError(
            f"{name} has {origin.name}'s layout, which goes with the signal {origin.signal}, not {signal}."
        )
    layout, converted = public.convert(tensors)
    return Checkpoint(name, layout, converted, signal, origin.control_weight, "CogVideoX", scheduler=origin.scheduler)


def _goal_force(name: str, tensors: Tensors, signal: str | None) -> Checkpoint:
    if signal != goal_force.SIGNAL:  # its authors also publish a ControlNet for edges, in the same layout
        raise KineMaskError(
            f"{name} has Goal Force's layout. If it is their force checkpoint, open it with ComfyUI's KineMask Load "
            f"ControlNet and set the signal to {goal_force.SIGNAL}."
        )
    layout, converted = goal_force.convert(tensors)
    return Checkpoint(
        name,
        layout,
        converted,
        signal,
        1.0,
        goal_force.BACKBONE,
        clips=goal_force.CLIPS,
        lowest_level=goal_force.LOWEST_LEVEL,
    )


def _build(layout: Layout, tensors: Tensors, name: str, dtype: torch.dtype, float8: bool) -> ControlNet:
    with required("accelerate"):
        from accelerate import init_empty_weights
    # Unlike the meta device, this still computes the sin-cos table, which no file holds.
    with BUILD_LOCK, init_empty_weights():
        network = ControlNet(layout)
    # Detached, because `cast` changes tensors in place and the checkpoint's must stay as they are.
    load_strictly(network, {key: each.detach() for key, each in tensors.items()}, name)
    for part in network.children():
        cast(part, dtype)
    Kernels(float8=float8).prepare(network.blocks)
    return network
