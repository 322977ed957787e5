"""KineMask Apply ControlNet in a real ComfyUI: Goal Force against its authors' code, and ours against our Sampler."""

import numpy as np
import pytest
import torch
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers
from safetensors.torch import load_file, save_file

from kinemask import examples
from kinemask.backbones import open_backbone
from kinemask.controlnet import Control, ControlNet, open_controlnet, predict, save_controlnet
from kinemask.guidance import signals
from kinemask.guidance.velocity import velocity_mask
from kinemask.push import Push
from kinemask.runtime import Runtime

from ...support import tiny
from ...support.native import GOLDEN, Graph, counts, family, part_of, tensors
from .test_host import failure

SIZE = 96, 64
CPU = Runtime("cpu")


def velocity_of(graph):
    arrows = graph.arrows()
    return graph.KineMaskVelocityMask(arrows=arrows, masks=graph.KineMaskSelect(arrows=arrows, sam2=graph.sam2))


def applied(graph, model, vae, latent, file="step-3000", signal="goal-force", **options):
    controlnet = graph.KineMaskLoadControlNet(model=f"{file}.safetensors", signal=signal)
    options = {"velocity": velocity_of(graph)} | options
    return graph.KineMaskApplyControlNet(model=model, vae=vae, latent=latent, controlnet=controlnet, **options)


@pytest.fixture(scope="module")
def pushed(example, segmenter):
    return Push.of(example, [examples.ARROW], segmenter.select(example, [examples.ARROW]))


def golden_prediction(native, tmp_path, share=0.0, rows=1, timestep=None, **options):
    """The golden expert's prediction under the ControlNet, and the host's counts."""
    file, given = str(tmp_path / "inputs.safetensors"), load_file(GOLDEN)
    save_file(given | ({"in.timestep": torch.tensor([timestep])} if timestep else {}), file)
    graph = Graph()
    model = graph.unet("golden")
    vae = graph.Scripted(vae=graph.vae("wan_2.1_vae"), model=model, file=file)
    latent = graph.EmptyHunyuanLatentVideo(width=64, height=48, length=9, batch_size=1)
    model = graph.Watched(model=applied(graph, model, vae, latent, **options), share=share)
    counts(native)
    [result] = tensors(native, graph, graph.Prediction(model=model, file=file, rows=rows))
    return result["velocity"], counts(native)


@pytest.mark.parametrize(("share", "rows"), [(0.0, 1), (0.0, 2), (0.5, 1)])
def test_goal_force_gives_its_authors_prediction_whole_or_partly_offloaded(native, tmp_path, share, rows):
    velocity, counted = golden_prediction(native, tmp_path, share, rows)
    torch.testing.assert_close(velocity, load_file(GOLDEN)["out.controlled"].expand_as(velocity), atol=1e-4, rtol=0)
    if share:
        assert 0.2 < counted["network bytes loaded"] / counted["network bytes"] <= 0.5


def test_at_strength_0_it_is_the_plain_model_and_so_it_is_below_the_levels_of_its_training(native, tmp_path):
    off, _ = golden_prediction(native, tmp_path, strength=0.0)
    torch.testing.assert_close(off, load_file(GOLDEN)["out.plain"], atol=1e-4, rtol=0)
    (late, counted), (plain, _) = (golden_prediction(native, tmp_path, timestep=870.0, strength=s) for s in (1.0, 0.0))
    torch.testing.assert_close(late, plain, atol=0, rtol=0)
    assert (counted["model calls"], counted["network calls"]) == (2, 1)  # the first call is at level 1


def test_a_small_strength_moves_the_prediction_in_proportion(native, tmp_path):
    off, one, two = (golden_prediction(native, tmp_path, strength=each)[0] for each in (0.0, 0.01, 0.02))
    assert float((two - off).norm() / (one - off).norm()) == pytest.approx(2, rel=0.02)


def test_float8_shrinks_the_blocks_and_keeps_projections_that_it_would_round_to_zero(native, tmp_path):
    weights = part_of(GOLDEN, "weights.")
    faint = {key: each.float() / 1000 if "zero_convs" in key else each for key, each in weights.items()}
    save_file(faint, native.base / "models" / "controlnet" / "faint.safetensors")
    plain, _ = golden_prediction(native, tmp_path, strength=0.0)
    (whole, large), (rounded, small) = (
        golden_prediction(native, tmp_path, file="faint", precision=each) for each in ("auto", "float8")
    )
    assert (rounded - whole).norm() < 0.15 * (whole - plain).norm()
    assert small["network bytes"] < 0.4 * large["network bytes"]  # of float32


@pytest.mark.parametrize(
    ("options", "ours"), [({}, {}), ({"arrow": "goal", "masses": "3"}, {"goal": True, "masses": [3]})]
)
def test_the_vae_is_given_the_signal_from_0_to_1(native, tmp_path, pushed, options, ours):
    golden_prediction(native, tmp_path, **options)
    seen = load_file(tmp_path / "inputs.safetensors.seen")["pixels"][0]
    np.testing.assert_allclose(seen, signals.goal_force(pushed.fitted(pushed.fit_for((64, 48))), 9, **ours), atol=1e-6)


@pytest.fixture(scope="module")
def wan_5b(native, tmp_path_factory):
    """The host's tiny 5B as our backbone, with a ControlNet as training writes one."""
    sizes = {"num_attention_heads": 1, "attention_head_dim": 128, "ffn_dim": 64, "text_dim": 4096}
    backbone = open_backbone(tiny.save_wan(tmp_path_factory.mktemp("5b"), **sizes), "float32")
    weights = load_file(native.base / "models" / "diffusion_models" / "wan2.2_ti2v_5B_fp16.safetensors")
    transformer = backbone.transformer.module(CPU)
    transformer.load_state_dict(convert_wan_transformer_to_diffusers(weights))
    network = ControlNet.from_backbone(backbone, layers=2, runtime=CPU)
    for parameter in network.parameters():  # as training would, so that the trunk is no longer the backbone's copy
        parameter.data += torch.randn_like(parameter) * parameter[0].numel() ** -0.5 / 4
    path = native.base / "models" / "controlnet" / "ours.safetensors"
    save_controlnet(network, path, "Wan2.2-5B", stage=2, control_weight=0.7)
    return backbone, transformer, open_controlnet(path).weights(torch.float32).module(CPU)


@pytest.mark.parametrize(("share", "rows"), [(0.0, 1), (0.5, 2)])
def test_our_own_controlnet_gives_our_samplers_prediction(native, wan_5b, pushed, tmp_path, share, rows):
    backbone, transformer, network = wan_5b
    noisy, text, file = torch.randn(1, 48, 3, 4, 6), torch.randn(1, 512, 4096), str(tmp_path / "inputs.safetensors")
    save_file({"in.latents": noisy, "in.text_rows": text, "in.timestep": torch.tensor([600.0])}, file)
    signal = torch.from_numpy(velocity_mask(pushed.fitted(pushed.fit_for(SIZE)), 9))[None]
    arguments = backbone, transformer, noisy, torch.tensor(600), backbone.conditioning(noisy[:, :, :1], text, 9)
    expected, plain = predict(*arguments, Control(network, network.encoder(signal), 0.7)), predict(*arguments)
    setup = family("5b")
    model = applied(setup.graph, setup.models[0], setup.vae, setup.latent, "ours", "from the file")
    model = setup.graph.Watched(model=model, share=share)
    [result] = tensors(native, setup.graph, setup.graph.Prediction(model=model, file=file, rows=rows))
    assert (expected - plain).abs().max() > 0.1
    torch.testing.assert_close(result["velocity"][-1:, :, 1:], expected[:, :, 1:], atol=1e-4, rtol=0)


def test_it_stacks_with_a_guide_a_lora_and_fp8_and_leaves_the_plain_model_as_it_was(native):
    setup = family("wan_fp8")
    graph, plain = setup.graph, setup.models
    [before] = tensors(native, graph, graph.Dump(latent=setup.sample(plain, 4, 2)))
    setup.models = [
        graph.Watched(model=applied(graph, plain[0], setup.vae, setup.latent, precision="float8")),
        plain[1],
    ]
    steered = setup.sample(setup.guided(), 4, 2)
    assert counts(native, graph, steered)["network calls"] == 2
    setup.latent = graph.LatentMultiply(samples=steered, multiplier=0)
    [after] = tensors(native, graph, graph.Dump(latent=setup.sample(plain, 4, 2)))
    torch.testing.assert_close(after, before, atol=0, rtol=0)
    assert "memory leak" not in (native.base / "host.log").read_text()


def test_a_guide_that_starts_below_its_levels_is_refused(native):
    for start_level, split in ((0.85, 6), (0.3, 5)):
        setup = family("wan")
        setup.models[0] = applied(setup.graph, setup.models[0], setup.vae, setup.latent)
        setup.graph.Dump(latent=setup.sample(setup.guided(start_level=start_level), 8, split))
        assert "Raise KineMask Guide's start_level" in failure(native.run(setup.graph))


@pytest.mark.parametrize("shift", [5.0, 8.0])  # at 8 the low-noise expert starts above 0.875
def test_on_the_low_noise_expert_it_is_neither_loaded_nor_run(native, shift):
    setup = family("wan")
    setup.models = [setup.graph.ModelSamplingSD3(model=each, shift=shift) for each in setup.models]
    high, low = (applied(setup.graph, each, setup.vae, setup.latent) for each in setup.models)
    counted = counts(native, setup.graph, setup.sample([high, setup.graph.Watched(model=low)], 4, 2, seed=5))
    assert counted["model calls"] == 2
    assert not [name for name in counted if name.startswith("network")]
    setup.graph.Dump(latent=setup.sample([setup.models[0], low], 4, 2))
    assert "Put it on the high-noise expert" in failure(native.run(setup.graph))


@pytest.mark.parametrize(
    ("name", "model", "options", "message"),
    [
        ("5b", None, {}, "high-noise expert (input channels 36), and does not fit this model (input channels 48)"),
        ("vace", None, {}, "does not fit this model (WAN21_Vace)"),
        ("wan", "wan2.1_i2v", {}, "does not fit this model (Wan2.1's"),
        ("wan", None, {"file": "ours", "signal": "from the file"}, "Wan2.2-5B (input channels 48)"),
        ("5b", None, {"file": "ours", "signal": "from the file", "arrow": "goal"}, "are for Goal Force"),
        ("wan", None, {"file": "cogvideox", "signal": "from the file"}, "Connect it to KineMask Sampler"),
        ("wan", None, {"masses": "9"}, "masses from 1 to 4, not 9"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(native, wan_5b, controlnet_file, name, model, options, message):
    (native.base / "models" / "controlnet" / "cogvideox.safetensors").write_bytes(controlnet_file.read_bytes())
    setup = family(name)
    patched = applied(
        setup.graph, setup.graph.unet(model) if model else setup.models[0], setup.vae, setup.latent, **options
    )
    setup.graph.Dump(latent=setup.sample([patched], 4))
    assert message in failure(native.run(setup.graph))


def test_a_sampler_with_another_latent_is_refused(native):
    setup = family("wan")
    other = setup.graph.EmptyHunyuanLatentVideo(width=64, height=96, length=9, batch_size=1)
    setup.graph.Dump(latent=setup.sample([applied(setup.graph, setup.models[0], setup.vae, other)], 4))
    assert "works on 3 frames of 12x8 latents, and the control video has 3 frames of 8x12" in failure(
        native.run(setup.graph)
    )


def test_a_dense_velocity_mask_steers_the_5b_from_later_frames_too(native, wan_5b):
    setup = family("5b")
    graph, ours = setup.graph, ("ours", "from the file")
    first, dense = (
        setup.sample([applied(graph, setup.models[0], setup.vae, setup.latent, *ours, **options)], 2)
        for options in ({}, {"velocity": graph.KineMaskDenseVelocity(draft=setup.draft(2))})
    )
    first, dense = (
        each["video"] for each in tensors(native, graph, graph.Dump(latent=first), graph.Dump(latent=dense))
    )
    change = (first - dense)[0, :, 1:].abs().mean(dim=(0, 1))
    assert change[:, :2].mean() > 3 * change[:, 4:].mean()  # most of all where the tin is
