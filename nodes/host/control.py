"""A ControlNet on core's Wan MODEL. Its blocks alternate with the backbone's, so only one residual is in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ...kinemask.base.types import Signal
from ...kinemask.controlnet import Checkpoint, goal_force
from ...kinemask.errors import KineMaskError
from ...kinemask.runtime import Runtime
from . import graph_node, latents
from .network import Network, load_network

NODE = "KineMaskApplyControlNet"
WAN_14B_CHANNELS = 36  # the noisy latents, and the picture with its mask
BLOCK_OPTIONS = ("optimized_attention_override",)  # other patches are meant for the backbone's blocks alone

# One copy of the weights for as long as the loader's output lives. The host tracks a network by its first patcher.
_loaded: "WeakKeyDictionary[Checkpoint, dict[tuple[torch.dtype, bool], Any]]" = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Control:
    network: Network
    signal: Tensor  # the control video, encoded
    shape: torch.Size  # the frames, rows and columns of the latents that it is for
    weight: float
    lowest_level: float
    name: str


@dataclass
class _Run:
    """State that one run of a sampler shares with its predictions."""

    idle: bool = False  # the ControlNet is not used in this run
    steered: bool = False  # a prediction has used it


def check_fit(checkpoint: Checkpoint, model: Any) -> None:
    layout, wan = checkpoint.layout, model.model.diffusion_model
    if layout.family not in ("wan", goal_force.FAMILY):
        raise KineMaskError(
            f"{checkpoint.name} was made for {checkpoint.backbone}, and KineMask Apply ControlNet takes only Wan's "
            "ControlNets. Connect it to KineMask Sampler instead."
        )
    made_for = f"{checkpoint.name} was made for {checkpoint.backbone}"
    if type(wan).__name__ != "WanModel" or wan.img_emb is not None or wan.ref_conv is not None:
        kind = (
            "Wan2.1's image-to-video or a Fun model" if type(wan).__name__ == "WanModel" else type(model.model).__name__
        )
        raise KineMaskError(f"{made_for}, and does not fit this model ({kind}).")
    channels = WAN_14B_CHANNELS if layout.family == goal_force.FAMILY else layout.trunk["in_channels"]
    for what, ours, theirs in (
        ("input channels", channels, wan.in_dim),
        ("width", layout.residual_width, wan.dim),
        ("head size", layout.trunk["attention_head_dim"], wan.dim // wan.num_heads),
        ("layers", layout.trunk["num_layers"], min(layout.trunk["num_layers"], len(wan.blocks))),
    ):
        if ours != theirs:
            raise KineMaskError(f"{made_for} ({what} {ours}), and does not fit this model ({what} {theirs}).")
    if model.get_wrappers(WrappersMP.DIFFUSION_MODEL, NODE):
        raise KineMaskError("This model already has a KineMask ControlNet. Remove one of the two.")


def encoded(checkpoint: Checkpoint, model: Any, vae: Any, video: Signal) -> Tensor:
    """What a network reads of a (3, T, H, W) control video. It is the same at every step."""
    pixels = torch.from_numpy(video)
    if checkpoint.layout.family != goal_force.FAMILY:
        return checkpoint.encoder().features(pixels[None])
    # Goal Force gave its VAE values from 0 to 1. Core's VAE maps 0..1 to -1..1 first, so that is undone here.
    unscaled = vae.encode(pixels.add(1).div_(2).movedim(0, -1))
    scaled: Tensor = model.get_model_object("latent_format").process_in(unscaled.float())
    return scaled


def controlled(
    model: Any,
    checkpoint: Checkpoint,
    signal: Tensor,
    shape: torch.Size,
    strength: float,
    float8: bool,
    runtime: Runtime,
) -> Any:
    storage = model.model.manual_cast_dtype or model.model_dtype(), float8
    if storage not in _loaded.get(checkpoint, {}):
        _loaded[checkpoint] = {storage: load_network(checkpoint, *storage)}
    patcher = _loaded[checkpoint][storage]
    weight = strength * checkpoint.control_weight
    control = Control(patcher.model, signal, shape, weight, checkpoint.lowest_level, checkpoint.name)
    patched = model.clone()
    patched.set_additional_models(NODE, [patcher])
    patched.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, NODE, partial(_sample, control, runtime))
    patched.add_wrapper_with_key(WrappersMP.DIFFUSION_MODEL, NODE, partial(_predict, control))
    return patched


def _sample(
    control: Control,
    runtime: Runtime,
    executor: Any,
    noise: Tensor,
    latent: Tensor,
    sampler: Any,
    sigmas: Tensor,
    *rest: Any,
    **options: Any,
) -> Any:
    """Runs before any weights go to the device, and keeps the network's off it if this run has no use for them."""
    sample = partial(executor, noise, latent, sampler, sigmas, *rest, **options)
    if control.lowest_level and (sigmas[0] < control.lowest_level or graph_node().changes_model()):
        with _idle(control, executor.class_obj, runtime):
            return sample()
    _check_shape(control, noise)
    run = executor.class_obj.model_options["transformer_options"][NODE] = _Run()
    samples = sample()
    if not run.steered and sigmas[-1] < control.lowest_level:  # a Guide skipped every step
        raise _too_late(control)
    return samples


@contextmanager
def _idle(control: Control, guider: Any, runtime: Runtime) -> Iterator[None]:
    scope = f"{control.name} steers only the high-noise expert, above noise level {control.lowest_level}."
    if graph_node().lacks_earlier(NODE):
        raise KineMaskError(f"{scope} Put it on the high-noise expert, which samples first.")
    runtime.note(f"{scope} Later samplers do not need it, and run without it.")
    guider.model_options["transformer_options"][NODE] = _Run(idle=True)
    network = guider.model_patcher.additional_models.pop(NODE)
    try:
        yield
    finally:
        guider.model_patcher.set_additional_models(NODE, network)


def _too_late(control: Control) -> KineMaskError:
    return KineMaskError(
        f"{control.name} steers only above noise level {control.lowest_level}, and sampling starts below that. "
        "Raise KineMask Guide's start_level."
    )


def _check_shape(control: Control, x: Tensor) -> None:
    if x.shape[2:] != control.shape:
        raise KineMaskError(
            f"The sampler works on {latents.in_words(x.shape[2:])}, and the control video has "
            f"{latents.in_words(control.shape)}. Give KineMask Apply ControlNet and the sampler the same latent, and "
            "use no context windows."
        )


def _predict(
    control: Control,
    executor: Any,
    x: Tensor,
    timestep: Tensor,
    context: Tensor,
    clip_fea: Any,
    time_dim_concat: Any,
    options: dict[str, Any],
    /,  # core also passes a keyword called control
    **others: Any,
) -> Any:
    run = options.get(NODE) or _Run(steered=True)
    in_range = not run.idle and (not control.lowest_level or options["sigmas"].max() >= control.lowest_level)
    if not (in_range or run.idle or run.steered):
        raise _too_late(control)
    if in_range:
        run.steered = True
        _check_shape(control, x)
        embed = partial(control.network.embed, control.signal.to(x.device), x, timestep, context)
        replaced = options.get("patches_replace", {})
        blocks, state = dict(replaced.get("dit", {})), dict[str, Tensor]()
        for index in range(len(control.network.projections)):
            earlier = blocks.get(("double_block", index))
            blocks["double_block", index] = partial(_block, control, index, embed, state, earlier)
        options = options | {"patches_replace": replaced | {"dit": blocks}}
    return executor(x, timestep, context, clip_fea, time_dim_concat, options, **others)


def _block(
    control: Control,
    index: int,
    embed: Callable[[], dict[str, Tensor]],
    state: dict[str, Tensor],
    earlier: Any,
    inputs: dict[str, Any],
    core: dict[str, Any],
) -> dict[str, Any]:
    """One block of the backbone, under any patch that it already had, and the residual of ours beside it."""
    output = earlier(inputs, core) if earlier else core["original_block"](inputs)
    network = control.network
    if index == 0:  # embedded only now, so that a step which a cache skips costs nothing
        state.update(embed())
    own = inputs | state
    options = {key: value for key, value in inputs["transformer_options"].items() if key in BLOCK_OPTIONS}
    block = network.trunk.blocks[index]
    state["img"] = block(own["img"], e=own["vec"], freqs=own["pe"], context=own["txt"], transformer_options=options)
    residual = network.projections[index](state["img"])
    if index == len(network.projections) - 1:
        state.clear()
    return dict(output, img=output["img"].add(residual, alpha=control.weight))
