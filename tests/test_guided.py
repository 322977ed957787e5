import numpy as np
import pytest
import torch
from diffusers import CogVideoXDDIMScheduler, CogVideoXDPMScheduler

from kinemask.backbones import as_pixels, open_backbone
from kinemask.errors import KineMaskError
from kinemask.guided import Guide, guided_steps, latent_masks
from kinemask.sampling import generate, settings_for

from .support import worlds
from .support.guides import cut_and_drag, mean_scores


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
    assert guided_steps(nano.solver(steps, None, None).levels, *nano.spec.guided_levels) == range(*expected)


def test_the_loop_is_time_to_moves_on_the_stock_scheduler(nano, pushed, runtime):
    push, guide = pushed
    generator = torch.Generator().manual_seed(0)
    conditioning = nano.condition(as_pixels(guide.frames[:1]), [""], 17, generator, runtime)
    noise, clean = nano.noise(conditioning, generator), nano.encode(as_pixels(guide.frames), generator, runtime)
    inside = torch.nn.functional.max_pool2d(torch.from_numpy(guide.masks[[0, 1, 5, 9, 13]]).float(), 8).to(noise)
    scheduler = CogVideoXDDIMScheduler.from_pretrained(nano.folder.path / "scheduler")
    scheduler.set_timesteps(50)
    times, transformer = scheduler.timesteps, nano.transformer.on_device(runtime)
    latents = scheduler.add_noise(clean, noise, times[4])
    for index in range(4, 50):
        prediction = nano.output(transformer(**nano.inputs(latents, times[index], conditioning))[0])
        latents = scheduler.step(prediction, times[index], latents).prev_sample.float()
        if index < 9:
            latents = latents * (1 - inside) + scheduler.add_noise(clean, noise, times[index + 1]) * inside
    expected = (nano.decode(latents, runtime)[0].permute(1, 2, 3, 0) / 2 + 0.5).clamp(0, 1).cpu()
    np.testing.assert_allclose(generate(push, "", nano, guide=guide).frames, expected, atol=1e-4)


def test_dpm_begins_at_first_order_when_steps_are_skipped(nano):
    latents, prediction = torch.randn(2, 1, 16, 5, 8, 12)
    solver = nano.solver(50, None, torch.Generator().manual_seed(0), "CogVideoXDPMScheduler")
    stock = CogVideoXDPMScheduler.from_pretrained(nano.folder.path / "scheduler")
    stock.set_timesteps(50)
    arguments = prediction.transpose(1, 2), None, stock.timesteps[4], None, latents.transpose(1, 2)
    expected = stock.step(*arguments, generator=torch.Generator().manual_seed(0))[0].transpose(1, 2)
    torch.testing.assert_close(solver.step(prediction, 4, latents)[0], expected)


def test_an_object_smaller_than_a_latent_is_still_held():
    masks = np.zeros((9, 32, 48), bool)
    masks[5, 20:23, 35:38] = True
    assert latent_masks(masks, torch.zeros(1, 4, 3, 2, 3)).nonzero().tolist() == [[2, 1, 2]]


@pytest.mark.parametrize(("steps", "warned"), [(1, True), (2, True), (4, False)])
def test_only_a_schedule_with_no_guided_step_gets_a_note(nano, pushed, runtime, steps, warned):
    generate(pushed[0], "", nano, None, settings_for(nano, steps=steps), runtime, guide=pushed[1])
    assert ["no guided step" in note for note in runtime.notes if note != nano.caveat] == [True] * warned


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
