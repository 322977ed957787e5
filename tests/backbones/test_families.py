"""One suite over the three families, each against its own stock pipeline."""

import json
import shutil
import sys
from dataclasses import replace

import diffusers
import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState

from kinemask.backbones import FAMILIES, open_backbone, wan
from kinemask.cli.base import commands
from kinemask.controlnet import Control, ControlNet, Layout, open_controlnet, predict
from kinemask.errors import KineMaskError
from kinemask.guidance.time_to_move import Guide
from kinemask.research.config import Recipe, load_config
from kinemask.research.evaluation.report import Options, evaluate_dataset
from kinemask.research.training.loop import Objective
from kinemask.research.training.run import Run, train_run
from kinemask.research.training.samples import Samples, entries_of, fill_cache
from kinemask.runtime import Runtime
from kinemask.sampling import generate, settings_for
from kinemask.selection import Segmenter

from ..support import tiny, worlds
from ..support.host import workflow
from ..support.pictures import disc_push, read_video
from ..support.stand_ins import cosmos_guardrail

pytestmark = pytest.mark.usefixtures("guardrail")
every_family = pytest.mark.parametrize("family", tiny.SAVERS)
flow_families = pytest.mark.parametrize("family", ["wan", "cosmos"])
PUSH = disc_push(tiny.SIZE, (40, 32), 12, (20, 0))
PROMPT = tiny.PROMPT + ",\n  the block\u2019s edge"
# As Wan's own config has it, full-width commas included.
WAN_NEGATIVE = wan.NEGATIVE_PROMPT.replace(",", "\uff0c")
RECIPE = Recipe(
    steps=4, batch=2, micro_batch=2, learning_rate=3e-3, warmup_steps=0, precision="no", layers=2, workers=0
)


@pytest.fixture
def backbone(folders, family, guardrail):
    return open_backbone(folders[family], "float32")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    world = worlds.NANO.model_copy(update={"frames": tiny.FRAMES})
    return worlds.dataset(tmp_path_factory.mktemp("clips"), world, seeds=range(2))


def ours(backbone, controlnet=None, prompt=PROMPT, runtime=None, guide=None, push=PUSH, **options):
    options = {"size": push.picture.size, "frames": tiny.FRAMES, "steps": 3, "seed": 7} | options
    settings = settings_for(backbone, controlnet, **options)
    return generate(push, prompt, backbone, controlnet, settings, runtime, guide=guide).as_float()


def stock(family, folder, push=PUSH, dtype=torch.float32):
    pipeline = tiny.stock_pipeline(family, folder, dtype).to(Runtime().device)
    width, height = push.picture.size
    shape = {"width": width, "height": height, "num_frames": tiny.FRAMES, "num_inference_steps": 3}
    shape |= {"negative_prompt": WAN_NEGATIVE} if family == "wan" else {}
    generator = torch.Generator().manual_seed(7)
    return pipeline(image=push.picture, prompt=PROMPT, generator=generator, output_type="np", **shape).frames[0]


def unscreened(backbone):
    """The guardrail takes bytes, and rounding to them would hide all smaller differences."""
    backbone.guardrail.screen_video = lambda frames, _: frames
    return backbone


def edited(folder, copy, file="transformer/config.json", **changes):
    config = shutil.copytree(folder, copy) / file
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    return copy


def train(folder, clips, output, stages=(2,), recipe=RECIPE):
    AcceleratorState._reset_state(True)
    return train_run(Run(output, str(folder), [clips], recipe, stages), Runtime("cpu"))


def batch_of(clips, backbone):
    entries = entries_of([clips], backbone, Runtime("cpu"))
    fill_cache(entries, slice(None), backbone, Runtime("cpu"))
    return torch.utils.data.default_collate([Samples(entries, RECIPE, 2)[number] for number in range(2)])


@every_family
def test_with_no_control_or_a_fresh_controlnet_we_equal_the_stock_pipeline(family, backbone, folders, tmp_path):
    expected = stock(family, folders[family])
    fresh = open_controlnet(tiny.save_tiny_controlnet(tmp_path / "fresh.safetensors", folders[family], trained=False))
    assert expected.std() > 0.05
    assert np.abs(ours(unscreened(backbone), prompt=tiny.PROMPT) - expected).max() > 1e-3
    for controlnet in (None, fresh):
        np.testing.assert_allclose(ours(backbone, controlnet), expected, atol=1e-4, rtol=0)


@flow_families
def test_bfloat16_stays_with_the_stock_pipeline_and_takes_a_controlnet(family, folders, tmp_path):
    backbone = unscreened(open_backbone(folders[family], "bfloat16"))
    steering = open_controlnet(tiny.save_tiny_controlnet(tmp_path / "steering.safetensors", folders[family]))
    plain = ours(backbone)
    drift = np.abs(plain - stock(family, folders[family], dtype=torch.bfloat16)).mean()
    assert drift < 0.005 < np.abs(plain - ours(backbone, steering)).mean()


@every_family
def test_training_lowers_the_loss_and_its_file_steers_this_family_alone(
    family, backbone, folders, clips, tmp_path, monkeypatch, brief_samples
):
    runtime = Runtime("cpu")

    def loss(network):
        with torch.no_grad():
            return Objective(backbone, transformer, network, RECIPE, tiny.FRAMES)(batch)

    during = open_backbone(folders[family], "float32")
    monkeypatch.setattr("kinemask.research.training.run.open_backbone", lambda *_: during)
    trained = open_controlnet(train(folders[family], clips, tmp_path))
    transformer, batch = backbone.transformer.module(runtime), batch_of(clips, backbone)
    after = during.transformer.module(runtime).state_dict()
    torch.testing.assert_close(after, transformer.state_dict(), atol=0, rtol=0)
    assert loss(trained.weights(torch.float32).module(runtime)) < loss(None)
    assert np.abs(ours(backbone, trained, steps=1) - ours(backbone, steps=1)).max() > 0.01
    for other in folders.keys() - {family}:
        with pytest.raises(KineMaskError, match=rf"\(family {family}\) and does not fit .* \(family {other}\)"):
            settings_for(open_backbone(folders[other]), trained)


@every_family
def test_every_parameter_of_a_controlnet_learns_and_given_frames_stay_out_of_the_loss(family, backbone, clips):
    transformer, predictions = backbone.transformer.module(Runtime("cpu")), []
    network = ControlNet.from_backbone(backbone, 2)
    transformer.register_forward_hook(lambda _, __, output: predictions.append(output[0]))
    loss = Objective(backbone, transformer, network, RECIPE, tiny.FRAMES)(batch_of(clips, backbone))
    gradient, *_ = torch.autograd.grad(loss, [predictions[0], *network.parameters()])  # raises if one is unused
    counted = backbone.output(gradient).abs().sum(dim=(0, 1, 3, 4)) > 0
    assert counted.tolist() == [family == "cogvideox", True, True]


@flow_families
def test_training_noises_as_the_stock_scheduler_does(family, backbone, folders):
    scheduler = diffusers.UniPCMultistepScheduler(**tiny.FLOW, flow_shift=5.0)
    scheduler.set_timesteps(sigmas=np.array([0.5, 0.2]))
    clean, noise = torch.randn(2, 2, 4, 3, 2, 2)
    noisy, t, target = backbone.schedule.noised(clean, noise, torch.tensor([0.5, 0.2]))
    torch.testing.assert_close(noisy, scheduler.add_noise(clean, noise, scheduler.timesteps))
    torch.testing.assert_close(t, scheduler.sigmas[:2] * {"wan": 1000, "cosmos": 1}[family])
    torch.testing.assert_close(noisy - scheduler.sigmas[:2].view(2, 1, 1, 1, 1) * target, clean)


@every_family
def test_a_control_token_lands_where_its_pixels_are(family, backbone):
    network, runtime = ControlNet.from_backbone(backbone, 1), Runtime("cpu")
    conditioning = tiny.conditioning(backbone, torch.zeros(1, 3, 1, 64, 96), 9, torch.Generator(), runtime)
    still, entered = torch.zeros_like(conditioning.picture), []
    moved = still.clone()
    moved[:, :, 2, 0, -1] = 1  # late, top and right
    tokens = network.encoder(torch.zeros(1, 3, 9, 64, 96)).detach() * 0
    marked = tokens.clone()
    marked.unflatten(1, (3, *(side // 2 for side in still.shape[3:])))[:, 2, 0, -1] = 1
    backbone.blocks(network.trunk)[0].register_forward_pre_hook(
        lambda _, args, named: entered.append(args[0] if args else named["hidden_states"]), with_kwargs=True
    )
    for latents, control in ((still, tokens), (moved, tokens), (still, marked)):
        network(backbone.inputs(latents, torch.tensor(1), conditioning), control)
    by_latent, by_control = ((each != entered[0]).any(dim=2).nonzero().tolist() for each in entered[1:])
    assert by_latent == by_control
    assert len(by_control) == 1


def guided_run(backbone, runtime, monkeypatch, scheduler=None, **options):
    """The guide's latents, the noise, the solver, and the latents after each step. The left half is held."""
    masks = np.zeros((tiny.FRAMES, 64, 96), bool)
    masks[:, :, :48] = True
    frames = np.random.default_rng(0).integers(0, 256, (*masks.shape, 3), np.uint8)
    seen, make = {"after": []}, backbone.schedule.solver

    def solver(steps, conditioning, generator, _):
        made = make(steps, conditioning, generator, scheduler)
        noised, step = made.noised, made.step
        seen["noised"] = lambda index: noised(seen["clean"], seen["noise"], index)
        made.noised = lambda clean, noise, index: seen.update(clean=clean, noise=noise) or noised(clean, noise, index)
        made.step = lambda *arguments: seen["after"].append(step(*arguments)) or seen["after"][-1]
        return made

    monkeypatch.setattr(backbone.schedule, "solver", solver)
    ours(unscreened(backbone), runtime=runtime, guide=Guide(frames, masks), guidance=1, **options)
    return seen, (..., slice(backbone.schedule.given_latents, None), slice(None), slice(seen["clean"].shape[-1] // 2))


SOLVERS = [("cogvideox", None), ("cogvideox", "CogVideoXDPMScheduler"), ("wan", None), ("cosmos", None)]


@pytest.mark.parametrize("quality", ["reference", "fast"])
@pytest.mark.parametrize(("family", "scheduler"), SOLVERS)
def test_what_is_held_to_the_end_ends_at_the_guide(family, scheduler, quality, backbone, runtime, monkeypatch):
    seen, held = guided_run(backbone, runtime, monkeypatch, scheduler, steps=10, release_level=0, quality=quality)
    error = (seen["after"][-1][0] - seen["clean"]).abs()
    assert error[held].max() < 1e-4 < 0.1 < error[..., -1].mean()


@flow_families
def test_no_corrector_undoes_the_last_held_step(family, backbone, runtime, monkeypatch):
    seen, held = guided_run(backbone, runtime, monkeypatch, steps=10, start_level=1, release_level=0.7)
    levels = backbone.schedule.solver(
        10, backbone.conditioning(seen["clean"][:, :, :1], torch.zeros(1), 9), None, None
    ).levels
    release = int((levels - 0.7).abs().argmin())
    (latents, _), (following, estimate) = seen["after"][release - 1 : release + 1]
    torch.testing.assert_close(latents[held], seen["noised"](release)[held], atol=1e-4, rtol=0)
    euler = estimate.lerp(latents, float(levels[release + 1] / levels[release]))
    torch.testing.assert_close(following[held], euler[held], atol=1e-4, rtol=0)


@flow_families
def test_a_solver_that_skips_steps_is_a_fresh_one_on_the_rest(family, backbone):
    conditioning = backbone.conditioning(torch.randn(1, 4, 1, 2, 2), torch.zeros(1), 9)
    solver = backbone.schedule.solver(10, conditioning, None)
    fresh = diffusers.UniPCMultistepScheduler(**tiny.FLOW)
    fresh.set_timesteps(sigmas=solver.levels[3:-1].numpy())
    latents = expected = torch.randn(1, 4, 3, 2, 2)
    for index, t in enumerate(fresh.timesteps, 3):
        latents, expected = solver.step(latents.sin(), index, latents)[0], fresh.step(expected.sin(), t, expected)[0]
    torch.testing.assert_close(latents[:, :, 1:], expected[:, :, 1:])
    torch.testing.assert_close(latents[:, :, :1], conditioning.picture[:, :, :1], atol=0.03, rtol=0)


@flow_families
def test_out_of_memory_in_encoding_a_guide_or_in_decoding_is_retried_in_tiles(family, backbone, runtime):
    vae, masks = backbone.codec.weights.module(runtime), np.ones((5, 64, 288), bool)

    def too_big(_, args):
        if args[0].shape[2] > 1 and not vae.use_tiling:
            raise torch.OutOfMemoryError

    for layer in (vae.encoder, vae.post_quant_conv):
        layer.register_forward_pre_hook(too_big)
    guide = Guide(np.zeros((*masks.shape, 3), np.uint8), masks)
    frames = ours(backbone, runtime=runtime, guide=guide, size=(288, 64), frames=5, steps=6, guidance=1)
    assert frames.shape == (5, 64, 288, 3)
    assert [note.split(" was done in tiles")[0] for note in runtime.notes] == ["Encoding the video", "Decoding"]


@every_family
def test_conditioning_encodes_the_picture_alone(family, backbone, runtime):
    seen = []
    backbone.codec.weights.module(runtime).encoder.register_forward_pre_hook(
        lambda _, args: seen.append(args[0].shape[2])
    )
    ours(backbone, steps=1, guidance=1)
    assert seen == [1]


@pytest.mark.parametrize(
    ("family", "latents", "tokens", "billions"),
    [
        ("cogvideox", (16, 13, 60, 90), 17550, 5.6),
        ("wan", (48, 31, 44, 80), 27280, 5.0),
        ("cosmos", (16, 24, 88, 160), 84480, 2.0),
    ],
)
def test_true_size_shapes_on_the_meta_device(family, latents, tokens, billions, folders, tmp_path):
    backbone = open_backbone(edited(folders[family], tmp_path / "true", **tiny.TRUE_SIZES[family]))
    spec, config = backbone.spec, backbone.config
    with torch.device("meta"), torch.no_grad():
        transformer = getattr(diffusers, backbone.anatomy.transformer_class).from_config(config)
        width = config["num_attention_heads"] * config["attention_head_dim"]
        network = ControlNet(Layout(family, config | {"num_layers": 8}, projection=width))
        text = torch.empty(2, spec.prompt_tokens, config.get("text_dim") or config["text_embed_dim"])
        conditioning = backbone.conditioning(torch.empty(1, latents[0], 1, *latents[2:]), text, spec.frames)
        control = Control(network, network.encoder(torch.empty(1, 3, spec.frames, *spec.size[::-1])), 0.5)
        prediction = predict(backbone, transformer, torch.empty(2, *latents), torch.tensor(1), conditioning, control)
    assert (control.tokens.shape, prediction.shape) == ((1, tokens, width), (2, *latents))
    assert round(transformer.num_parameters() / 1e9, 1) == billions


@pytest.mark.parametrize(
    ("family", "landscape", "portrait", "rest"),
    [
        ("cogvideox", tiny.SIZE, tiny.SIZE, (9, 8, 50, 6)),
        ("wan", (1280, 704), (704, 1280), (121, 24, 50, 5)),
        ("cosmos", (1280, 704), (1280, 704), (93, 16, 36, 8)),
    ],
)
def test_settings_follow_the_backbone_and_the_picture(family, landscape, portrait, rest, backbone):
    wide, square, tall = (settings_for(backbone, picture_size=size) for size in ((40, 30), (30, 30), (30, 40)))
    assert (wide.size, square.size, tall.size) == (landscape, landscape, portrait)
    assert (wide.frames, backbone.spec.fps, wide.steps, wide.guidance) == rest
    assert settings_for(backbone, size=tiny.SIZE, picture_size=(30, 40)).size == tiny.SIZE


def test_wan_steers_away_from_its_authors_negative_prompt_unless_given_another(folders):
    backbone = open_backbone(folders["wan"])
    default, blank, own = (settings_for(backbone, negative_prompt=each).negative_prompt for each in ("", " \n", "blur"))
    [core] = (node for node in workflow("wan_5b").values() if "\u8272\u8c03" in str(node["inputs"].get("text")))
    assert (default, blank, own) == (*[core["inputs"]["text"].replace("\uff0c", ",")] * 2, "blur")


def test_wan_makes_a_portrait_video_of_a_portrait_picture_as_the_stock_pipeline_does(folders):
    backbone, push = open_backbone(folders["wan"], "float32"), disc_push((64, 96), (30, 40), 10, (10, 0))
    backbone.spec = replace(backbone.spec, size=tiny.SIZE, frames=tiny.FRAMES, steps=3)
    assert generate(push, PROMPT, backbone).frames.shape == (9, 96, 64, 3)
    np.testing.assert_allclose(ours(backbone, push=push), stock("wan", folders["wan"], push), atol=1e-4, rtol=0)


def test_a_controlnets_training_size_is_the_default(folders, clips, tmp_path, runtime, brief_samples):
    trained = open_controlnet(train(folders["wan"], clips, tmp_path, recipe=RECIPE.model_copy(update={"steps": 1})))
    for frames in (9, 5):
        ours(open_backbone(folders["wan"]), trained, runtime=runtime, frames=frames, steps=1)
    assert runtime.notes == ["stage2.safetensors was trained at 96x64 with 9 frames. Set those to match its training."]
    default, off = (settings_for(open_backbone(folders["wan"]), trained, control_weight=each) for each in (None, 0))
    assert (default.size, default.frames, off.size, off.frames) == ((96, 64), 9, (1280, 704), 121)


@flow_families
def test_a_bundled_config_suits_its_backbone(family, backbone):
    config = load_config(family)
    settings_for(backbone, size=config.world.size, frames=config.world.frames)
    assert family in config.backbone.lower()
    assert config.world.fps == backbone.spec.fps
    assert isinstance(backbone, FAMILIES[family])


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("wan", {"size": (720, 480)}, "multiples of 32, not 720x480"),
        ("wan", {"frames": 48}, "are 45 and 49"),
        ("wan", {"prompt": "the " * 600}, "has 601 tokens and this backbone reads 512"),
        ("cosmos", {"size": (2560, 1440)}, "up to 1920 pixels a side and 509 frames"),
        ("cosmos", {"frames": 513}, "up to 1920 pixels a side and 509 frames"),
        ("cosmos", {"prompt": " the" * 500}, "tokens and this backbone reads 512"),  # with its chat template
    ],
)
def test_bad_settings_are_refused_before_any_weights_load(family, options, message, backbone, runtime):
    with pytest.raises(KineMaskError, match=message):
        ours(backbone, runtime=runtime, **options)
    assert runtime.reports == []


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("wan", {"in_channels": 36}, "Use Wan2.2-TI2V-5B"),
        ("wan", {"file": "vae/config.json", "scale_factor_spatial": 8}, "Use Wan2.2-TI2V-5B"),
        ("wan", {"file": "scheduler/scheduler_config.json", "_class_name": "DDIMScheduler"}, "is not UniPC"),
        ("cosmos", {"use_crossattn_projection": False}, "Use Cosmos-Predict2.5"),
    ],
)
def test_a_relative_that_we_cannot_run_is_refused(family, changes, message, folders, tmp_path):
    with pytest.raises(KineMaskError, match=message):
        open_backbone(edited(folders[family], tmp_path / "relative", **changes))


@pytest.mark.parametrize("family", ["cosmos"])
class TestGuardrail:
    VIDEO = ["video", "uint8", 9, 64, 96, 3]

    def test_it_sees_every_prompt_and_video_and_only_its_video_is_shown(self, backbone, guardrail, runtime):
        for seed in (1, 2):  # the second finds its text already encoded
            frames = ours(backbone, runtime=runtime, steps=1, seed=seed)
        assert guardrail() == [["text", PROMPT], self.VIDEO] * 2
        assert (frames[:, :16, :16] == 1).all()
        assert runtime.previews == []

    def test_a_refused_prompt_loads_no_model(self, backbone, runtime):
        with pytest.raises(KineMaskError, match="refused the prompt"):
            ours(backbone, prompt="a forbidden thing", runtime=runtime)
        assert {stage for stage, *_ in runtime.reports} == {"Running the guardrail"}

    def test_a_refused_video_is_not_returned(self, backbone, monkeypatch):
        monkeypatch.setattr(cosmos_guardrail.CosmosSafetyChecker, "check_video_safety", lambda *_: None)
        with pytest.raises(KineMaskError, match="refused the video"):
            ours(backbone, steps=1)

    def test_a_missing_package_or_a_gated_download_says_what_to_do(self, family, folders, backbone, monkeypatch):
        def gated(_):
            raise OSError("401 Client Error")

        monkeypatch.setattr(cosmos_guardrail.CosmosSafetyChecker, "__init__", gated)
        with pytest.raises(KineMaskError, match=r"401 Client Error.*accept the terms.*HF_TOKEN"):
            ours(backbone)
        monkeypatch.setitem(sys.modules, "cosmos_guardrail", None)
        with pytest.raises(
            KineMaskError, match=r"licence requires its guardrail.*pip install --upgrade cosmos-guardrail"
        ):
            open_backbone(folders[family])

    def test_the_command_line_passes_it(self, family, folders, guardrail, tmp_path, monkeypatch):
        monkeypatch.setattr(Segmenter, "select", lambda *_: PUSH.masks)
        PUSH.picture.save(picture := tmp_path / "picture.png")
        options = ["--arrow=40,32,60,32", "--size=96x64", "--frames=9", "--steps=1", f"--prompt={PROMPT}"]
        arguments = ["generate", picture, "--backbone", folders[family], *options, "-o", tmp_path / "out.mp4"]
        commands.main(list(map(str, arguments)), standalone_mode=False)
        assert guardrail() == [["text", PROMPT], self.VIDEO]
        assert read_video(tmp_path / "out.mp4")[0][:, :14, :14].min() > 240

    def test_fine_tuning_and_evaluation_pass_it(self, family, folders, clips, guardrail, tmp_path, brief_samples):
        tuned = train(folders[family], clips, tmp_path / "run", (0,), RECIPE.model_copy(update={"steps": 1}))
        evaluate_dataset(replace(clips, clips=clips.clips[:1]), open_backbone(tuned), None, Options(steps=1), Runtime())
        assert [kind for kind, *_ in guardrail()] == ["text", *["text", "video"] * 2]
