import numpy as np
import pytest
import torch
from diffusers import CogVideoXDDIMScheduler, CogVideoXDPMScheduler
from hypothesis import assume, given
from hypothesis import strategies as st

from kinemask.backbones import as_pixels, open_backbone
from kinemask.errors import KineMaskError
from kinemask.guidance.time_to_move import (
    Guide,
    Hold,
    LevelOverrides,
    Levels,
    causal_groups,
    grouped_masks,
    guided_steps,
)
from kinemask.sampling import generate

from ..support import tiny, worlds
from ..support.flow_nano import flow_nano
from ..support.guides import cut_and_drag, mean_scores


@pytest.fixture(scope="module")
def nano():
    return open_backbone("nano", "float32")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return worlds.dataset(tmp_path_factory.mktemp("clips"), split="test", seeds=range(6)).clips


@pytest.fixture(scope="module")
def pushed(clips):
    picture, truth = clips[0].video().as_bytes()[0], clips[0].truth()
    return truth.push(picture), cut_and_drag(picture, truth.labels)


def test_a_guide_at_least_doubles_nanos_iou(nano, clips):
    plain, guided = (mean_scores(clips, nano, guided=each, steps=10)["iou"] for each in (False, True))
    assert guided >= 2 * plain > 0


@pytest.mark.parametrize(("steps", "expected"), [(50, (4, 9)), (100, (8, 18)), (10, (1, 2)), (8, (1, 2))])
def test_the_authors_steps_carry_to_other_counts(nano, steps, expected):
    assert guided_steps(
        nano.schedule.solver(steps, None, None).levels, LevelOverrides().levels(steps, flow=False)
    ) == range(*expected)


def test_the_loop_is_time_to_moves_on_the_stock_scheduler(nano, pushed, runtime):
    push, guide = pushed
    generator = torch.Generator().manual_seed(0)
    conditioning = tiny.conditioning(nano, as_pixels(guide.frames[:1]), 17, generator, runtime)
    noise, clean = (
        nano.schedule.noise(conditioning, generator),
        nano.codec.encode(as_pixels(guide.frames), generator, runtime),
    )
    padded = torch.from_numpy(guide.masks[[0, 0, 0, *range(17)]]).float()[None]
    inside = torch.nn.functional.max_pool3d(padded, (4, 8, 8)).to(noise)
    scheduler = CogVideoXDDIMScheduler.from_pretrained(nano.source.path / "scheduler")
    scheduler.set_timesteps(50)
    times, transformer = scheduler.timesteps, nano.transformer.on_device(runtime)
    latents = scheduler.add_noise(clean, noise, times[4])
    for index in range(4, 50):
        prediction = nano.output(transformer(**nano.inputs(latents, times[index], conditioning))[0])
        latents = scheduler.step(prediction, times[index], latents).prev_sample.float()
        if index < 9:
            latents = latents * (1 - inside) + scheduler.add_noise(clean, noise, times[index + 1]) * inside
    expected = (nano.codec.pixels(latents, runtime)[0].permute(1, 2, 3, 0) / 2 + 0.5).clamp(0, 1).cpu()
    np.testing.assert_allclose(generate(push, "", nano, guide=guide).frames, expected, atol=1e-4)


def test_dpm_begins_at_first_order_when_steps_are_skipped(nano):
    latents, prediction = torch.randn(2, 1, 16, 5, 8, 12)
    solver = nano.schedule.solver(50, None, torch.Generator().manual_seed(0), "CogVideoXDPMScheduler")
    stock = CogVideoXDPMScheduler.from_pretrained(nano.source.path / "scheduler")
    stock.set_timesteps(50)
    arguments = prediction.transpose(1, 2), None, stock.timesteps[4], None, latents.transpose(1, 2)
    expected = stock.step(*arguments, generator=torch.Generator().manual_seed(0))[0].transpose(1, 2)
    torch.testing.assert_close(solver.step(prediction, 4, latents)[0], expected)


def test_an_object_smaller_than_a_latent_and_seen_in_one_frame_is_still_held():
    masks = np.zeros((9, 32, 48), bool)
    masks[7, 20:23, 35:38] = True
    hold = Hold.of(torch.zeros(1, 4, 3, 2, 3), grouped_masks(masks, causal_groups(9, 3)))
    assert hold.masks.nonzero().tolist() == [[2, 1, 2]]


def test_nano_as_a_flow_follows_its_guide_under_unipc(clips):
    plain, guided = (mean_scores(clips, flow_nano(), guided=each, steps=4)["iou"] for each in (False, True))
    assert guided >= 2.4 * plain > 0


def shifted(steps, shift):
    even = torch.linspace(1, 0, steps + 1)
    return shift * even / (1 + (shift - 1) * even)


@pytest.mark.parametrize("shift", [5, 8])
@pytest.mark.parametrize("steps", [4, 6, 8])
def test_a_distilled_schedule_holds_its_first_half_as_the_published_example_does(steps, shift):
    assert guided_steps(shifted(steps, shift), LevelOverrides().levels(steps, flow=True)) == range(steps // 2)


def test_by_default_a_coarse_step_from_nearly_pure_noise_is_held():
    linear_quadratic = torch.tensor([1, 0.9875, 0.975, 0.725, 0])
    assert guided_steps(linear_quadratic, LevelOverrides().levels(4, flow=True)) == range(3)
    assert guided_steps(linear_quadratic, LevelOverrides(release=0.9).levels(4, flow=True)) == range(2)


def test_a_long_schedule_has_the_authors_steps_on_wan_14b():
    assert guided_steps(shifted(50, 3), LevelOverrides().levels(50, flow=True)) == range(3, 7)


@given(st.integers(1, 50), st.floats(1, 12), st.floats(0, 1), st.floats(0, 1), st.data())
def test_some_step_is_held_and_a_split_schedule_skips_and_holds_the_same_steps(steps, shift, a, b, data):
    schedule, levels = shifted(steps, shift), Levels(max(a, b), min(a, b))
    whole = guided_steps(schedule, levels)
    assert 0 <= whole.start < whole.stop <= steps
    split = data.draw(st.integers(0, steps - 1))
    # A second run that skips nothing cannot know that its first step is the first of all.
    assume(split and (split != whole.start or len(whole) > 1))
    first, second = guided_steps(schedule[: split + 1], levels), guided_steps(schedule[split:], levels, begins=False)
    assert [*first, *(split + step for step in second)] == list(whole)


def test_one_level_that_is_given_takes_the_other_along_and_crossed_levels_are_refused():
    assert LevelOverrides(start=0.5).levels(50, flow=True) == Levels(0.5, 0.5)
    assert LevelOverrides(release=0.99).levels(50, flow=True) == Levels(0.99, 0.99)
    with pytest.raises(KineMaskError, match=r"release level \(0.9\) is above the start level \(0.5\)"):
        LevelOverrides(0.5, 0.9)
    with pytest.raises(KineMaskError, match=r"start level runs from 1 \(noise\) to 0, not 3"):
        LevelOverrides(3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frames, masks: (frames[:9], masks), r"frames are uint8 \[9, 64, 96, 3\], and 17 frames of 96x64"),
        (lambda frames, masks: (frames / 255, masks), "frames are float64"),
        (lambda frames, masks: (frames, masks[:, :32]), r"masks are bool \[17, 32, 96\]"),
        (lambda frames, masks: (frames, masks & False), "masks are empty"),
    ],
)
def test_a_bad_guide_is_refused_before_any_work(nano, pushed, runtime, spoil, message):
    push, guide = pushed
    with pytest.raises(KineMaskError, match=message):
        generate(push, "", nano, runtime=runtime, guide=Guide(*spoil(guide.frames, guide.masks)))
    assert runtime.reports == []
