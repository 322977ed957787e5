import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from kinemask.backbones import open_backbone
from kinemask.controlnet import Control, ControlNet, open_controlnet, predict
from kinemask.errors import KineMaskError
from kinemask.guidance.signals import point_force
from kinemask.runtime import Runtime
from kinemask.runtime.state_dicts import read_tensors
from kinemask.sampling import generate, settings_for

from ..support import ROOT, tiny
from ..support.pictures import disc_push

GOLDEN = {"thedenk": "velocity-mask", "thedenk_projected": "velocity-mask", "force_prompting": "point-force"}


def golden(name):
    tensors = load_file(ROOT / "tests" / "golden" / f"{name}.safetensors")
    return tensors, {
        key.removeprefix("weights."): value for key, value in tensors.items() if key.startswith("weights.")
    }


def published(name, folder, form="safetensors"):
    """A golden file's weights, in one of the forms that people download them in."""
    weights = golden(name)[1]
    if form == "pt":
        torch.save({"state_dict": weights}, folder / "step-5000.PT")
        return folder / "step-5000.PT"
    save_file(weights, folder / "diffusion_pytorch_model.safetensors")
    return folder if form == "folder" else folder / "diffusion_pytorch_model.safetensors"


@pytest.mark.parametrize("form", ["safetensors", "pt", "folder"])
@pytest.mark.parametrize("name", GOLDEN)
def test_public_layouts_give_their_authors_residuals(name, form, tmp_path):
    tensors, _ = golden(name)
    checkpoint = open_controlnet(published(name, tmp_path, form), GOLDEN[name])
    network = checkpoint.weights(torch.float32).module(Runtime())
    inputs = {
        "hidden_states": tensors["in.latents"],
        "encoder_hidden_states": tensors["in.text_rows"].repeat(1, 113, 1),
        "timestep": tensors["in.timestep"],
        "image_rotary_emb": (tensors["in.rope_cos"], tensors["in.rope_sin"]),
    }
    residuals = network(inputs, network.encoder(tensors["in.control"].transpose(1, 2)))
    assert len(residuals) == 2
    for index, residual in enumerate(residuals):
        torch.testing.assert_close(residual, tensors[f"out.residual.{index}"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("name", "signal"), [("thedenk", "velocity-mask"), ("force_prompting", "point-force")])
def test_a_public_controlnet_steers_the_sampler(name, signal, backbone_folder, tmp_path):
    backbone, checkpoint = open_backbone(backbone_folder), open_controlnet(published(name, tmp_path), signal)
    settings = settings_for(backbone, checkpoint, steps=2)
    right, left = (
        generate(disc_push(tiny.SIZE, (40, 32), 12, (step, 0)), tiny.PROMPT, backbone, checkpoint, settings).frames
        for step in (20, -20)
    )
    assert np.abs(right - left).max() > 0.01


@torch.no_grad()
def test_residuals_enter_after_the_first_blocks_at_the_control_weight(backbone_folder, controlnet_file):
    runtime = Runtime("cpu")
    backbone, generator = open_backbone(backbone_folder, runtime=runtime), torch.Generator()
    network = open_controlnet(controlnet_file).weights(torch.float32).module(runtime)
    conditioning = tiny.conditioning(backbone, torch.zeros(1, 3, 1, 64, 96), 9, generator, runtime)
    noisy, t = backbone.schedule.noise(conditioning, generator), torch.tensor(500)
    control = Control(network, network.encoder(torch.rand(1, 3, 9, 64, 96)), 0.5)
    transformer, left, entered = backbone.transformer.module(runtime), [], []
    for block in transformer.transformer_blocks:
        block.register_forward_hook(lambda _, __, output: left.append(output[0]))
        block.register_forward_pre_hook(lambda _, __, named: entered.append(named["hidden_states"]), with_kwargs=True)
    transformer.norm_final.register_forward_pre_hook(lambda _, args: entered.append(args[0]))
    predict(backbone, transformer, noisy, t, conditioning, control)
    first, second = network(backbone.inputs(noisy, t, conditioning), control.tokens)
    for before, after, residual in zip(left, entered[1:], [first, second, 0], strict=True):
        torch.testing.assert_close(after, before + 0.5 * residual)


def test_a_fresh_controlnet_copies_the_first_eight_layers(tmp_path):
    backbone = open_backbone(tiny.save_backbone(tmp_path, num_layers=10), "float32")
    copied = ControlNet.from_backbone(backbone).trunk.transformer_blocks
    original = backbone.transformer.module(Runtime()).transformer_blocks[:8]
    torch.testing.assert_close(copied.state_dict(), original.state_dict())


def test_our_file_says_what_it_is(controlnet_file):
    checkpoint = open_controlnet(controlnet_file)
    facts = checkpoint.backbone, checkpoint.encoding, checkpoint.stage, checkpoint.control_weight
    assert facts == ("tiny CogVideoX", "velocity-mask", 2, 0.5)
    with pytest.raises(KineMaskError, match="trained on the signal velocity-mask, not point-force"):
        open_controlnet(controlnet_file, "point-force")


def test_a_file_of_format_1_still_opens_and_runs(backbone_folder):
    backbone, stored = open_backbone(backbone_folder), open_controlnet(ROOT / "tests/stored/controlnet_v1.safetensors")
    push = disc_push(tiny.SIZE, (40, 32), 12, (20, 0))
    steered, plain = (
        generate(push, tiny.PROMPT, backbone, used, settings_for(backbone, used, steps=1)).frames
        for used in (stored, None)
    )
    assert np.abs(steered - plain).max() > 0.01


def test_a_public_file_needs_its_signal_stated(tmp_path):
    with pytest.raises(KineMaskError, match="does not say what it was trained on"):
        open_controlnet(published("thedenk", tmp_path))


@pytest.mark.parametrize("name", GOLDEN)
def test_a_public_file_with_the_other_layouts_signal_is_refused(name, tmp_path):
    [wrong] = set(GOLDEN.values()) - {GOLDEN[name]}
    with pytest.raises(KineMaskError, match=f"goes with the signal {GOLDEN[name]}, not {wrong}"):
        open_controlnet(published(name, tmp_path), wrong)


def test_force_prompting_samples_with_dpm_at_weight_1_whatever_the_folder_names(backbone_folder, tmp_path):
    dpm = shutil.copytree(backbone_folder, tmp_path / "dpm")
    config = dpm / "scheduler" / "scheduler_config.json"
    config.write_text(config.read_text().replace("DDIM", "DPM"))
    checkpoint = open_controlnet(published("force_prompting", tmp_path), "point-force")

    def sample(backbone, **options):
        settings = settings_for(backbone, checkpoint, steps=3, guidance=1, **options)
        return generate(disc_push(tiny.SIZE, (40, 32), 12, (20, 0)), tiny.PROMPT, backbone, checkpoint, settings).frames

    named_ddim, named_dpm = open_backbone(backbone_folder), open_backbone(dpm)
    np.testing.assert_array_equal(sample(named_ddim), sample(named_dpm, control_weight=1))
    assert np.abs(sample(named_ddim, control_weight=0) - sample(named_dpm, control_weight=0)).max() > 0.01


@pytest.mark.parametrize("change", [{"num_attention_heads": 4}, {"num_layers": 1}, {"sample_width": 16}])
def test_a_controlnet_for_another_backbone_is_refused_naming_both(change, controlnet_file, tmp_path):
    other = open_backbone(tiny.save_backbone(tmp_path / "other", **change))
    with pytest.raises(
        KineMaskError, match=r"trained\.safetensors was made for tiny CogVideoX .* does not fit .*other"
    ):
        settings_for(other, open_controlnet(controlnet_file))


def test_a_pickle_that_holds_code_is_refused_and_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"state_dict": Payload()}, tmp_path / "code.pt")
    with pytest.raises(KineMaskError, match="could run code"):
        open_controlnet(tmp_path / "code.pt", "velocity-mask")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("form", ["safetensors", "pt"])
def test_a_truncated_file_is_named(form, tmp_path):
    path = published("thedenk", tmp_path, form)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(KineMaskError, match=f"{path.name} is damaged"):
        open_controlnet(path, "velocity-mask")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors, _: tensors.pop("projections.1.bias"), "lacks 1 of its tensors"),
        (lambda tensors, _: tensors.update(extra=torch.zeros(1)), "unknown tensors, such as 'extra'"),
        (lambda tensors, _: tensors.update({"projections.1.bias": torch.zeros(3)}), r"shape \[3\], not \[32\]"),
        (lambda _, facts: facts.update(version=2), "format 2"),
        (lambda _, facts: facts.pop("layout"), "malformed: it lacks 'layout'"),
        (lambda _, facts: facts["layout"].update(family="other"), "cannot run"),
        (lambda _, facts: facts["layout"]["trunk"].update(num_layers=10**9), "layer count"),
        (lambda _, facts: facts["layout"]["trunk"].update(sample_frames=10**9), "'sample_frames' is past the limit"),
    ],
)
def test_loading_is_strict(damage, message, controlnet_file, tmp_path):
    tensors, metadata = read_tensors(controlnet_file)
    facts = json.loads(metadata["kinemask"])
    damage(tensors, facts)
    save_file(tensors, tmp_path / "bad.safetensors", {"kinemask": json.dumps(facts)})
    with pytest.raises(KineMaskError, match=message):
        open_controlnet(tmp_path / "bad.safetensors")


def test_point_force_is_force_promptings_blob():
    signal = point_force(disc_push((720, 480), (200, 300), 30, (54, -72)), 49)  # half of full scale
    rows, columns = np.mgrid[:480, :720]
    for frame in (0, 24, 48):
        travelled = (90 + 270 * 0.5) * frame / 48
        expected = np.exp(-((columns - 200 - 0.6 * travelled) ** 2 + (rows - 300 + 0.8 * travelled) ** 2) / 800)
        np.testing.assert_allclose(signal[:, frame], np.stack([expected] * 3), atol=1e-5)
