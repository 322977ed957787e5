"""The wrapper around one run of a stock sampler, which starts it from the guide and holds the objects."""

from typing import Any

import torch
from comfy.patcher_extension import WrappersMP, add_wrapper
from torch import Tensor

from ...kinemask.errors import KineMaskError
from ...kinemask.guidance.time_to_move import FINISHED, Hold, LevelOverrides, guided_steps
from ..graph import GUIDE
from . import graph_node, latents

FULLY_MASKED = 0.99  # a latent with a lower value in the noise mask is at least partly given
EMPTY = 1e-3  # core's empty latents are zero only to within rounding, once they are in the model's scale


def sample(
    encoded: Hold,
    overrides: LevelOverrides,
    executor: Any,
    guider: Any,
    sigmas: Tensor,
    extra_args: dict[str, Any],
    callback: Any,
    noise: Tensor,
    latent: Tensor,
    denoise_mask: Tensor | None = None,
    *rest: Any,
) -> Any:
    """A run begins a video, continues one that has noise left, or refines a finished one with new noise."""

    def run(sigmas: Tensor, latent: Tensor) -> Any:
        return executor(guider, sigmas, extra_args, callback, noise, latent, denoise_mask, *rest)

    steps, sampling = len(sigmas) - 1, guider.inner_model.model_sampling
    if not steps:
        return run(sigmas, latent)
    schedule = latents.noise_levels(sampling, sigmas)
    free = torch.ones_like(latent, dtype=torch.bool) if denoise_mask is None else denoise_mask > FULLY_MASKED
    continues = not noise.any()
    begins = not continues and bool(sigmas[0] > 0.999 * sampling.sigma_max or (latent * free).abs().max() < EMPTY)
    refines = not (begins or continues)
    held = _held_steps(sampling, schedule, overrides, begins, refines)
    if not held.stop or (refines and _video_shape(guider, latent)[3:] != encoded.clean.shape[3:]):
        _check_guided_earlier(float(schedule[0]))
        return run(sigmas, latent)

    hold, covered = _laid_out(encoded, guider, latent, free)
    first = _first_step(held, steps, executor.class_obj)
    if begins:
        latent = torch.where(covered, hold.clean, latent)
    if first == steps or (first and continues):
        # The skipped steps, as Euler would take them if the model's estimate were the guide.
        noisy = hold.clean.lerp(sampling.noise_scaling(sigmas[0], noise, latent), sigmas[first] / sigmas[0])
        latent = torch.where(free, sampling.inverse_noise_scaling(sigmas[first], noisy), latent)
    if first == steps:  # the next sampler takes the first step
        return latent
    release = -1.0 if held.stop == steps else float(sigmas[held.stop]) * (1 + 1e-4)
    calls = _attach(hold, release, guider, extra_args["model_options"])
    samples = run(sigmas[first:], latent)
    if not calls:
        raise KineMaskError("This sampler or guider bypasses core's prediction, so KineMask Guide cannot steer it.")
    return samples


def _held_steps(sampling: Any, schedule: Tensor, overrides: LevelOverrides, begins: bool, refines: bool) -> range:
    sampler, (steps, next_level) = graph_node(), latents.whole_schedule(sampling, schedule)
    levels = overrides.levels(sampler.whole_steps() or steps, latents.is_flow(sampling))
    held = guided_steps(schedule, levels._replace(start=1.0) if refines else levels, begins)
    last = float(schedule[-1])
    goes_on = held.start == len(schedule) - 1 or last > levels.ceiling or (last + next_level) / 2 > levels.release
    if last > FINISHED and goes_on and sampler.next_guide_differs():
        raise KineMaskError(
            f"This sampler stops at noise level {last:.2f} and the guide holds down to {levels.release:.2f}, but the "
            "next sampler has no KineMask Guide, or one with other levels. "
            "Put one on both experts, with the same levels."
        )
    return held


def _check_guided_earlier(level: float) -> None:
    if graph_node().lacks_earlier(GUIDE):
        raise KineMaskError(
            f"This sampler starts at noise level {level:.2f}, too late for the guide, and no guided sampler comes "
            "before it. Put KineMask Guide on the first sampler's model, or lower release_level well below that."
        )


def _first_step(held: range, steps: int, sampler: Any) -> int:
    """Core's UniPC returns a run of one step unchanged, so it is left two."""
    unipc = getattr(getattr(sampler, "sampler_function", None), "__name__", "").startswith("sample_unipc")
    return max(0, steps - 2) if unipc and held.start == steps - 1 else held.start


def _video_shape(guider: Any, latent: Tensor) -> torch.Size:
    return torch.Size((getattr(guider.inner_model, "latent_shapes", None) or [latent.shape])[0])


def _laid_out(encoded: Hold, guider: Any, latent: Tensor, free: Tensor) -> tuple[Hold, Tensor]:
    """The hold in the sampler's layout, and all that the guide covers: no audio, reference or given frame."""
    shape = _video_shape(guider, latent)
    own = _own_frames(guider, shape)
    found = shape[1], own.stop - own.start, *shape[3:]
    if found != encoded.clean.shape[1:]:
        raise KineMaskError(
            f"The sampler's latent has {latents.in_words(found[1:])}, and the draft has "
            f"{latents.in_words(encoded.clean.shape[2:])}. Give KineMask Guide and the sampler the same latent, and "
            "take its width, height and length from KineMask Draft Motion. Upscale it only after the release."
        )
    clean = torch.zeros(latent.shape, device=latent.device)
    masks, covered = torch.zeros((2, *latent.shape), dtype=torch.bool, device=latent.device)
    scaled = guider.inner_model.latent_format.process_in(encoded.clean.to(latent.device))
    for whole, part in ((clean, scaled), (masks, encoded.masks.to(latent.device)), (covered, True)):
        latents.video_part(whole, shape)[:, :, own] = part
    if not (masks & free).any():
        raise KineMaskError("The latent's noise mask fixes all that moves in the draft, so nothing can be guided.")
    return Hold(clean, masks & free), covered & free


def _own_frames(guider: Any, shape: torch.Size) -> slice:
    """The video's latent frames. VACE's reference comes before them, and LTX's guides after them."""
    every = [cond["model_conds"] for side in guider.conds.values() for cond in side]
    conds = {name: value for cond in every for name, value in cond.items()}
    before = after = 0
    if "vace_context" in conds:
        # A reference frame is known by its second 16 channels: core sets them to zero, and the VAE never does.
        first, second = conds["vace_context"].cond[0, :, :32, 0].abs().flatten(2).amax(2).chunk(2, dim=1)
        before = int(((first.amax(1) > EMPTY) & (second.amax(1) < 10 * EMPTY)).any())
    if "keyframe_idxs" in conds:
        after = conds["keyframe_idxs"].cond.shape[2] // (shape[3] * shape[4])
    return slice(before, shape[2] - after)


def _attach(hold: Hold, release: float, guider: Any, model_options: dict[str, Any]) -> list[None]:
    """Holds every estimate above this sigma, for this run alone. The list gains an entry at each prediction."""
    calls: list[None] = []

    def held(estimate: Tensor, sigma: Tensor) -> Tensor:
        if estimate.shape != hold.clean.shape:
            raise KineMaskError("This sampler denoises a video piece by piece, so KineMask Guide cannot steer it.")
        return torch.where(sigma.max() > release, hold(estimate), estimate)

    def hold_result(predict: Any, x: Tensor, sigma: Tensor, *arguments: Any, **options: Any) -> Tensor:
        calls.append(None)
        return held(predict(x, sigma, *arguments, **options), sigma)

    def hold_unconditional(step: dict[str, Any]) -> Any:
        """The CFG++ samplers take their direction from this estimate."""
        if (unconditional := step["uncond_denoised"]) is not None:
            unconditional.copy_(held(unconditional, step["sigma"]))
        return step["denoised"]

    # The result is held by a wrapper, since some guiders never call the post-CFG functions.
    add_wrapper(WrappersMP.PREDICT_NOISE, hold_result, guider.model_options, is_model_options=True)
    earlier = model_options.get("sampler_post_cfg_function", [])
    model_options["sampler_post_cfg_function"] = [*earlier, hold_unconditional]
    return calls
