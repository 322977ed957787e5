"""KineMask Guide in a real ComfyUI, on tiny instances of core's own classes and on nano."""

import pytest
import torch
from PIL import Image

from kinemask import examples
from kinemask.arrows import Arrow

from ...support import worlds
from ...support.native import Graph, counts, family, nano, nano_iou, tensors
from ...support.pictures import centre, coloured
from .test_host import failure

RECENT = ("hunyuan", "ltx", "ltx_guide", "h3")


@pytest.fixture
def build(native):
    def make(name, **options):
        if name in RECENT and not native.recent:
            pytest.skip("this ComfyUI is older than that model")
        return family(name, **options)

    return make


def published_loop(setup, steps, first, end, split=None, cfg=1.0):
    """Time-to-Move from step `first`, holding until step `end`, on the unpatched models."""
    graph, latent = setup.graph, setup.latent
    encoded = graph.Encoded(vae=setup.vae, frames=setup.draft, masks=setup.motion(1))
    sigmas = graph.BasicScheduler(model=setup.models[0], scheduler="simple", steps=steps, denoise=1.0)
    runs = [(setup.models[0], first, steps)]
    if split:
        runs = [(setup.models[0], first, split)] * (first < split) + [(setup.models[-1], max(first, split), steps)]
    for model, start, stop in runs:
        loop = graph.TimeToMove(
            model=model, latent=setup.latent, clean=encoded, inside=encoded(1),
            seed=0, held=end - start, offset=setup.offset, begins=start == first,
        )  # fmt: skip
        part = graph.SplitSigmas(sigmas=graph.SplitSigmas(sigmas=sigmas, step=stop), step=start)(1)
        latent = graph.SamplerCustom(
            model=model, add_noise=start == first, noise_seed=0, cfg=cfg, sampler=loop, sigmas=part,
            latent_image=latent, **setup.conds,
        )  # fmt: skip
    return latent


def same(native, setup, ours, theirs, atol=1e-4):
    ours, theirs = tensors(native, setup.graph, setup.graph.Dump(latent=ours), setup.graph.Dump(latent=theirs))
    torch.testing.assert_close(ours, theirs, atol=atol, rtol=atol)


# The steps are those nearest to the levels, under each model's own shift.
@pytest.mark.parametrize(
    ("name", "steps", "split", "levels", "first", "end"),
    [
        ("wan", 4, 2, {}, 0, 2),
        ("wan", 6, 2, {}, 0, 3),  # the hold crosses the split
        ("wan", 20, 10, {}, 2, 4),
        ("wan", 50, None, {}, 5, 11),
        ("wan", 50, 2, {}, 5, 11),  # the split comes before the start
        ("wan", 50, 5, {}, 5, 11),
        ("wan", 4, 2, {"start_level": 0.94, "release_level": 0}, 1, 4),
        ("wan_fp8", 4, 2, {}, 0, 2),  # with a LoRA, and half offloaded
        ("5b", 20, None, {}, 3, 6),
        ("vace", 20, None, {}, 3, 6),
        ("vace_reference", 20, None, {}, 3, 6),
        ("vace_reference", 20, 1, {}, 3, 6),
        ("hunyuan", 20, None, {}, 3, 5),
        ("ltx", 8, None, {"start_level": 0.98, "release_level": 0.85}, 1, 5),
        ("ltx_guide", 8, None, {"start_level": 0.98, "release_level": 0.85}, 1, 5),
        ("h3", 20, None, {}, 4, 8),
    ],
)
def test_with_euler_it_is_time_to_moves_published_loop(native, build, name, steps, split, levels, first, end):
    setup, cfg = build(name), 1.0 if steps < 20 else 2.0
    ours = setup.sample(setup.guided(**levels), steps, split, cfg)
    same(native, setup, ours, published_loop(setup, steps, first, end, split, cfg))


@pytest.mark.parametrize(
    ("name", "split", "first", "end"), [("5b", None, 3, 6), ("wan", 3, 2, 4), ("ltx_guide", 1, 4, 7), ("h3", 2, 4, 8)]
)
def test_so_it_is_under_sampler_custom_advanced(native, build, name, split, first, end):
    setup = build(name)
    graph, models, latent = setup.graph, setup.guided(), setup.latent
    sigmas = graph.BasicScheduler(model=models[0], scheduler="simple", steps=20, denoise=1.0)
    parts = graph.SplitSigmas(sigmas=sigmas, step=split or 20)
    runs = [(models[0], graph.RandomNoise(noise_seed=0), parts), (models[-1], graph.DisableNoise(), parts(1))]
    for model, noise, part in runs[: 2 if split else 1]:
        guider, euler = graph.CFGGuider(model=model, cfg=2.0, **setup.conds), graph.KSamplerSelect(sampler_name="euler")
        latent = graph.SamplerCustomAdvanced(
            noise=noise, guider=guider, sampler=euler, sigmas=part, latent_image=latent
        )
    same(native, setup, latent, published_loop(setup, 20, first, end, split, cfg=2.0))


@pytest.mark.parametrize(
    ("scheduler", "steps", "split"),
    [("linear_quadratic", 4, 2), ("beta", 6, 1), ("beta", 8, 2), ("normal", 10, 5), ("ddim_uniform", 8, 2)],
)
def test_splitting_an_uneven_schedule_changes_nothing(native, build, scheduler, steps, split):
    setup = build("wan")
    models = setup.guided()[:1]
    same(native, setup, *(setup.sample(models, steps, each, scheduler=scheduler) for each in (None, split)))


def test_a_video_that_is_only_partly_noised_is_kept_as_the_start(native, build):
    setup = build("wan")
    models, runs = setup.guided(), []
    for colour in (0xFF0000, 0x0000FF):
        source = setup.graph.EmptyImage(width=96, height=64, batch_size=9, color=colour)
        setup.latent = setup.graph.VAEEncode(pixels=source, vae=setup.vae)
        runs.append(setup.sample(models, 20))
        setup.graph[runs[-1][0]]["inputs"]["denoise"] = 0.93
    red, blue = (
        each["video"] for each in tensors(native, setup.graph, *(setup.graph.Dump(latent=run) for run in runs))
    )
    assert (red - blue).abs().max() > 1e-3


def held_error(native, setup, latents):
    """For each latent, its greatest distance from the guide inside the masks, and its mean distance outside."""
    graph = setup.graph
    encoded = graph.Encoded(vae=setup.vae, frames=setup.draft, masks=setup.motion(1))
    clean, inside, *results = tensors(
        native, graph, *(graph.Dump(latent=each) for each in (encoded, encoded(1), *latents))
    )
    errors, inside = [(each["video"] - clean["video"]).abs() for each in results], inside["video"] > 0
    return [(float(error[..., inside].max()), float(error[..., ~inside].mean())) for error in errors]


def test_what_is_held_to_the_end_ends_at_the_guide_under_every_sampler(native, build):
    setup = build("wan")
    names = native.json("/object_info/KSampler")["KSampler"]["input"]["required"]["sampler_name"][0]
    names = [name for name in names if name not in ("dpm_adaptive", "dpm_fast")]  # they stop short of the last level
    models = setup.guided(release_level=0.0)
    errors = held_error(native, setup, [setup.sample(models, 8, cfg=2.0, sampler=name) for name in names])
    wrong = {name: error for name, error in zip(names, errors, strict=True) if not error[0] < 0.02 < 0.5 < error[1]}
    assert len(names) > 30
    assert not wrong


def test_cfg_plus_plus_keeps_the_held_latents_on_eulers_path(native, build):
    setup = build("wan")
    models, runs = setup.guided(release_level=0.0), []
    for sampler in ("euler", "euler_cfg_pp"):
        second = setup.sample(models, 8, 6, cfg=2.0, sampler=sampler)
        runs.append(setup.graph[second[0]]["inputs"]["latent_image"])  # the first expert's, with noise left
    euler, plus = held_error(native, setup, runs)
    assert plus[0] == pytest.approx(euler[0], rel=1e-3)


def test_unipc_still_steps_when_all_but_one_step_of_a_run_is_skipped(native, build):
    setup = build("wan")
    models = setup.guided(start_level=0.3, release_level=0.0)
    [(inside, _)] = held_error(native, setup, [setup.sample(models, 4, sampler="uni_pc")])
    assert inside < 0.02


def test_a_guider_that_skips_cores_cfg_function_is_still_held(native, build):
    setup = build("wan")
    graph, [model, _] = setup.graph, setup.guided(release_level=0.0)
    conds = {"cond1": setup.conds["positive"], "cond2": setup.conds["negative"], "negative": setup.conds["negative"]}
    latent = graph.SamplerCustomAdvanced(
        noise=graph.RandomNoise(noise_seed=0),
        guider=graph.DualCFGGuider(model=model, cfg_conds=2.0, cfg_cond2_negative=2.0, style="nested", **conds),
        sampler=graph.KSamplerSelect(sampler_name="euler"),
        sigmas=graph.BasicScheduler(model=model, scheduler="simple", steps=4, denoise=1.0),
        latent_image=setup.latent,
    )
    assert held_error(native, setup, [latent])[0][0] < 1e-4


def test_a_half_size_pass_is_guided_by_the_halved_draft_and_its_refining_pass_is_untouched(native, build):
    setup = build("ltx", size=(256, 128), width=128, height=64)
    graph, [model] = setup.graph, setup.guided(release_level=0.0)
    first = graph.LTXVSeparateAVLatent(av_latent=setup.sample([model], 4))
    upscaler = graph.LatentUpscaleModelLoader(model_name="ltx-2.3-spatial-upscaler-x2-1.1.safetensors")
    larger = graph.LTXVLatentUpsampler(samples=first, upscale_model=upscaler, vae=setup.vae)
    setup.latent = graph.LTXVConcatAVLatent(video_latent=larger, audio_latent=first(1))
    refined = [setup.sample([each], 3) for each in (model, setup.models[0])]
    for each in refined:
        graph[each[0]]["inputs"]["denoise"] = 0.4
    same(native, setup, *refined, atol=0)
    halved = graph.ImageScale(image=setup.draft, upscale_method="area", width=128, height=64, crop="disabled")
    encoded = graph.Encoded(vae=setup.vae, frames=halved, masks=setup.motion(1))
    ours, clean, inside = tensors(native, graph, *(graph.Dump(latent=each) for each in (first, encoded, encoded(1))))
    inside = inside["video"].index_fill(0, torch.tensor([0]), 0) > 0  # frame 0 is given
    assert inside.any()
    assert (ours["video"] - clean["video"])[..., inside].abs().max() < 0.05


def test_both_experts_share_one_encoding(native, build):
    setup = build("wan", size=(112, 64))  # a size of its own, so that nothing is cached
    counted = counts(native, setup.graph, setup.sample(setup.guided(), 4, 2))
    assert (counted["encodings"], counted["predictions"]) == (2, 4)  # the other is core's, of the start image


def test_the_plain_model_is_left_as_it_was(native, build):
    setup = build("wan")
    graph = setup.graph
    [before] = tensors(native, graph, graph.Dump(latent=setup.sample(setup.models, 4, 2)))
    guided = setup.sample(setup.guided(), 4, 2)
    setup.latent = graph.LatentMultiply(samples=guided, multiplier=0)  # as empty as before, but it comes afterwards
    [after] = tensors(native, graph, graph.Dump(latent=setup.sample(setup.models, 4, 2)))
    torch.testing.assert_close(after, before, atol=0, rtol=0)


def refusal(native, setup, latent):
    setup.graph.Dump(latent=latent)
    return failure(native.run(setup.graph))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("wan", {"width": 128}, "The latent is for 9 frames of 128x64, and the draft has 9 frames of 96x64."),
        ("wan", {"length": 13}, "The latent is for 13 frames of 96x64, and the draft has 9 frames of 96x64."),
        ("wan", {"length": 5}, "The latent is for 5 frames"),
        ("5b", {"length": 13}, "The latent is for 13 frames"),
        ("vace", {"length": 13}, "The sampler's latent has 4 frames of 12x8 latents, and the draft has 3 frames"),
        ("vace_reference", {"length": 5}, "The sampler's latent has 2 frames of 12x8 latents"),
        ("ltx_guide", {"length": 9}, "The sampler's latent has 2 frames of 3x2 latents"),
        ("wan", {"frames": 48}, "cannot make the draft's 48 frames. Set Draft's frames to 45 or 49."),
        ("wan", {"frames": 3}, "Set Draft's frames to 5."),
        ("h3", {"frames": 49}, "Set Draft's frames to 39 or 56."),
    ],
)
def test_a_latent_of_another_shape_is_refused_by_name(native, build, name, options, message):
    setup = build(name, **options)
    assert message in refusal(native, setup, setup.sample(setup.guided(), 4))


def test_what_cannot_be_steered_is_refused(native, build):
    def message(change, **sampler):
        setup = build("wan")
        return refusal(native, setup, setup.sample(change(setup), **{"steps": 4} | sampler))

    def twice(setup):
        setup.models = setup.guided()
        return setup.guided()

    def other_vae(setup):
        setup.vae = setup.graph.vae("wan2.2_vae")
        return setup.guided()

    assert "already has a KineMask Guide" in message(twice)
    assert "The VAE has 48 latent channels and the model has 16" in message(other_vae)
    assert "a picture's, not a video's" in message(
        lambda setup: setup.guided(latent=setup.graph.EmptyLatentImage(width=96, height=64, batch_size=1))
    )
    assert "is above the start level" in message(lambda setup: setup.guided(start_level=0.5, release_level=0.9))
    assert "Put one on both experts" in message(lambda setup: [setup.guided()[0], setup.models[1]], steps=6, split=2)
    assert "Put one on both experts" in message(lambda setup: [setup.guided()[0], setup.models[1]], steps=50, split=2)
    assert "too late for the guide" in message(lambda setup: [setup.models[0], setup.guided()[1]], split=2)


def test_a_second_guide_that_is_lost_or_differs_is_refused_even_after_a_good_run(native, build):
    setup = build("wan")
    graph, (high, low) = setup.graph, setup.guided(release_level=0.0)
    second = graph[setup.sample([high, low], 4, 2)[0]]["inputs"]
    second["latent_image"] = graph.LatentMultiply(samples=second["latent_image"], multiplier=1.0)
    tensors(native, graph, graph.Dump(latent=[str(len(graph) - 2), 0]))
    for model in (setup.models[1], setup.guided()[1]):
        second["model"] = model
        assert "with the same levels" in failure(native.run(graph))


def test_the_high_noise_expert_alone_is_enough_when_the_hold_ends_in_it(native, build):
    setup = build("wan")
    same(native, setup, setup.sample([setup.guided()[0], setup.models[1]], 8, 4), published_loop(setup, 8, 0, 4, 4))


def test_a_model_that_is_not_a_video_generator_is_refused(native, build):
    setup = build("wan")
    setup.models = [setup.graph.PictureModel()]
    assert "cannot steer BaseModel" in refusal(native, setup, setup.sample(setup.guided(), 4))
    if native.recent:
        setup = build("wan")
        setup.models = [setup.graph.NanoModel(sampling="core")]
        assert "KineMask Sampler's guide" in refusal(native, setup, setup.sample(setup.guided(), 4))


def test_an_uncropped_start_image_is_refused_only_when_the_draft_is_cropped_off_centre(native, build):
    for size, refused in (((64, 96), True), ((96, 64), False)):
        setup = build("wan", size=size, start_image=["0", 0])
        setup.graph.Dump(latent=setup.sample(setup.guided(), 4))
        result = native.run(setup.graph)
        assert "Draft Motion" in failure(result) if refused else result["status"]["status_str"] == "success"


@pytest.fixture(scope="module")
def clips(tmp_path_factory, native):
    if not native.recent:
        pytest.skip("this ComfyUI has no CogVideoX to run nano on")
    return worlds.dataset(tmp_path_factory.mktemp("clips"), split="test", seeds=range(6)).clips


@pytest.mark.parametrize(("sampling", "sampler"), [("v", {"steps": 10}), ("flow", {"steps": 4, "split": 2})])
def test_nano_follows_its_guide_through_stock_samplers(native, clips, sampling, sampler):
    plain, guided = (nano_iou(native, clips, sampling, each, **sampler) for each in (False, True))
    assert guided > 2 * plain > 0


@pytest.mark.parametrize(("head", "axis", "sign"), [(examples.NANO_ARROW.head, 0, 1), ((0.18, 0.35), 1, -1)])
def test_one_arrow_moves_nanos_disc_its_way(native, clips, head, axis, sign):
    graph = Graph()
    draft = graph.draft(17, picture=examples.NANO_PICTURE.name, arrow=Arrow(examples.NANO_ARROW.tail, head))
    setup = nano(graph, draft(2), draft, "flow")
    video = graph.VAEDecode(
        samples=setup.sample(setup.guided(start_level=0.94, release_level=0.6), 4, 2), vae=setup.vae
    )
    made, drafted = (
        [Image.fromarray(frame) for frame in (each["image"] * 255).byte().numpy()]
        for each in tensors(native, graph, graph.Dump(image=video), graph.Dump(image=draft))
    )
    start, end, planned = (centre(coloured(frame, 0)) for frame in (made[0], made[-1], drafted[-1]))
    assert sign * (end - start)[axis] > 10
    assert abs(end - planned).max() < 6
