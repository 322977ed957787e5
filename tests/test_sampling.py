import shutil

import numpy as np
import pytest
import torch
from diffusers import CogVideoXDPMScheduler, CogVideoXImageToVideoPipeline
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from kinemask.backbones import open_backbone
from kinemask.controlnet import open_controlnet
from kinemask.errors import KineMaskError
from kinemask.sampling import generate, settings_for

from .conftest import Cancelled
from .support import tiny
from .support.pictures import disc_push

RIGHT, LEFT = (disc_push(tiny.SIZE, (40, 32), 12, (step, 0)) for step in (20, -20))


@pytest.fixture
def backbone(backbone_folder):
    return open_backbone(backbone_folder, "float32")


@pytest.fixture
def controlnet(controlnet_file):
    return open_controlnet(controlnet_file)


@pytest.fixture(scope="module")
def free_folder(tmp_path_factory):
    """It has no learned positions, so it makes any size, and it samples with the other scheduler."""
    return tiny.save_backbone(
        tmp_path_factory.mktemp("free"), CogVideoXDPMScheduler, use_learned_positional_embeddings=False
    )


def ours(backbone, controlnet=None, push=RIGHT, prompt=tiny.PROMPT, runtime=None, **settings):
    settings = settings_for(backbone, controlnet, **{"steps": 4, "seed": 7} | settings)
    return generate(push, prompt, backbone, controlnet, settings, runtime).frames


def stock(folder, runtime, push=RIGHT, dtype=torch.float32, **options):
    pipeline = CogVideoXImageToVideoPipeline.from_pretrained(folder, dtype=dtype).to(runtime.device)
    options = {"num_frames": tiny.FRAMES, "num_inference_steps": 4, "output_type": "np"} | options
    return pipeline(push.picture, tiny.PROMPT, generator=torch.Generator().manual_seed(7), **options).frames[0]


def hooks(*models):
    return sum(
        len(layer._forward_hooks) + len(layer._forward_pre_hooks) for model in models for layer in model.modules()
    )


@pytest.mark.parametrize(("guidance", "negative"), [(6, ""), (1, ""), (3.5, "the blue block")])
def test_without_control_equals_the_stock_pipeline(backbone, backbone_folder, runtime, guidance, negative):
    expected = stock(backbone_folder, runtime, guidance_scale=guidance, negative_prompt=negative)
    assert expected.std() > 0.05
    np.testing.assert_allclose(ours(backbone, guidance=guidance, negative_prompt=negative), expected, atol=1e-4)


def test_a_fresh_controlnet_equals_the_stock_pipeline(backbone, backbone_folder, runtime, tmp_path):
    fresh = open_controlnet(tiny.save_tiny_controlnet(tmp_path / "fresh.safetensors", backbone_folder, trained=False))
    np.testing.assert_allclose(ours(backbone, fresh), stock(backbone_folder, runtime), atol=1e-4)


def test_dpm_at_another_size_and_length_equals_the_stock_pipeline(free_folder, runtime):
    push = disc_push((64, 80), (30, 40), 10, (10, 0))
    expected = stock(free_folder, runtime, push, width=64, height=80, num_frames=17)
    frames = ours(open_backbone(free_folder, "float32"), push=push, size=(64, 80), frames=17)
    np.testing.assert_allclose(frames, expected, atol=1e-4)


def test_bfloat16_stays_with_the_stock_pipeline(backbone_folder, controlnet, runtime):
    backbone = open_backbone(backbone_folder, "bfloat16")
    plain = ours(backbone)
    assert np.abs(plain - stock(backbone_folder, runtime, dtype=torch.bfloat16)).mean() < 0.005
    assert np.abs(plain - ours(backbone, controlnet)).mean() > 0.01


def test_reversing_the_arrow_changes_the_video_only_through_a_controlnet(backbone, controlnet):
    assert np.abs(ours(backbone, controlnet, RIGHT) - ours(backbone, controlnet, LEFT)).max() > 0.01
    np.testing.assert_array_equal(ours(backbone, None, RIGHT), ours(backbone, None, LEFT))


def test_nothing_outlives_a_run(backbone, controlnet, runtime):
    plain = ours(backbone)
    first, off, third = (ours(backbone, controlnet, control_weight=weight) for weight in (0.5, 0, 0.5))
    np.testing.assert_array_equal(first, third)
    np.testing.assert_array_equal(off, plain)
    assert np.abs(first - plain).max() > 0.01
    assert hooks(backbone.transformer.module(runtime), controlnet.weights(torch.float32).module(runtime)) == 0


def test_a_change_of_precision_leaves_no_rounding_behind(backbone, backbone_folder, controlnet):
    before = ours(backbone, controlnet)
    ours(open_backbone(backbone_folder, "bfloat16"), controlnet)
    np.testing.assert_array_equal(ours(backbone, controlnet), before)


def test_progress_previews_and_a_note_when_nothing_steers(backbone, runtime):
    ours(backbone, runtime=runtime)
    assert [done for stage, done, _ in runtime.reports if stage == "Sampling"] == [0, 1, 2, 3, 4]
    assert [preview.size for preview in runtime.previews] == [(48, 32)] * 4
    assert "do not steer" in runtime.notes[0]


def test_cancel_stops_at_that_step_and_the_next_run_is_fresh(backbone, controlnet, runtime):
    before = ours(backbone, controlnet)
    runtime.cancel_when = lambda: ("Sampling", 2, 4) in runtime.reports
    with pytest.raises(Cancelled):
        ours(backbone, controlnet, runtime=runtime)
    assert runtime.reports[-1] == ("Sampling", 2, 4)
    np.testing.assert_array_equal(ours(backbone, controlnet), before)


def test_a_new_seed_encodes_no_text(backbone, runtime):
    calls = []
    backbone.text.weights.module(runtime).register_forward_hook(lambda *_: calls.append(1))
    assert not np.array_equal(ours(backbone, seed=1), ours(backbone, seed=2))
    assert len(calls) == 2  # the prompt and the negative prompt, once each


@pytest.mark.parametrize(
    "prompt",
    [
        "\u7ea2\u7f50\u6ed1\u52a8",
        "the tin \u0441\u043a\u043e\u043b\u044c\u0437\u0438\u0442",
        "The \U0001f34e hits the block",
        "Chi\u1ebfc h\u1ed9p tr\u00f4i",
    ],
)
def test_a_prompt_that_the_real_t5_cannot_read_is_refused(backbone, prompt):
    backbone.text.tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")  # it has the large one's vocabulary
    for name in ("prompt", "negative prompt"):
        with pytest.raises(KineMaskError, match=f"CogVideoX reads English, and not .* in the {name}"):
            backbone.text.check(prompt, name)
    backbone.text.check(
        "A 5 \u00b5m pi\u00f1ata\u2019s rope \u2014 50% torn \u2014 snaps in the caf\u00e9\u2026 {slowly}"
    )


def test_a_nan_stops_at_its_step_with_advice(backbone_folder, runtime):
    backbone = open_backbone(backbone_folder, "bfloat16")
    backbone.transformer.module(runtime).proj_out.bias.fill_(float("nan"))
    with pytest.raises(KineMaskError, match=r"Step 1 gave NaN.*precision to float32"):
        ours(backbone)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"frames": count}, f"only 9 frames, not {count}") for count in (0, 1, 16, 48, 50)),
        ({"size": (128, 64)}, "only 96x64 videos, not 128x64"),
        ({"steps": 0}, "step count runs from 1"),
        ({"guidance": float("nan")}, "Guidance runs from 1"),
        ({"steps": 2.5}, "must be an integer, not 2.5"),
        ({"seed": -1}, "seed runs from 0"),
        ({"negative_prompt": "the " * 300}, "negative prompt has 30. tokens"),
        ({"prompt": "the " * 299 + "hits"}, "prompt has 30. tokens and this backbone reads 226"),
        ({"prompt": " \n"}, "prompt is empty"),
    ],
)
def test_bad_settings_are_refused_before_any_weights_load(backbone, runtime, settings, message):
    with pytest.raises(KineMaskError, match=message):
        ours(backbone, runtime=runtime, **settings)
    assert runtime.reports == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"frames": 48}, "are 41 and 49"),
        ({"frames": 13}, "are 9 and 17"),
        ({"frames": 1}, "are 9 and 17"),
        ({"size": (100, 64)}, "multiples of 16"),
        ({"size": (8000, 64)}, "from 16 to 4096"),
    ],
)
def test_a_free_backbone_names_what_it_can_make(free_folder, settings, message):
    with pytest.raises(KineMaskError, match=message):
        settings_for(open_backbone(free_folder), **settings)


@pytest.fixture
def copy(backbone_folder, tmp_path):
    return shutil.copytree(backbone_folder, tmp_path / "copy")


@pytest.mark.parametrize("damage", ["missing", "truncated"])
def test_a_bad_shard_is_named(copy, damage):
    shard = sorted(copy.glob("text_encoder/*-of-*.safetensors"))[-1]
    shard.unlink() if damage == "missing" else shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(KineMaskError, match=shard.name):
        open_backbone(copy)


def test_a_missing_tensor_is_not_filled_with_noise(copy):
    file = copy / "vae" / "diffusion_pytorch_model.safetensors"
    tensors = {key: tensor.clone() for key, tensor in load_file(file).items() if key != "decoder.conv_in.conv.bias"}
    save_file(tensors, file)
    with pytest.raises(KineMaskError, match=r"decoder\.conv_in\.conv\.bias"):
        ours(open_backbone(copy))


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("CogVideoXTransformer3DModel", "FluxTransformer2DModel", "holds a FluxTransformer2DModel"),
        ('"in_channels": 32', '"in_channels": 16', "text alone"),
        ('"patch_size_t": null', '"patch_size_t": 2', "CogVideoX 1.5"),
        ('"sample_width"', '"width"', "lacks the key 'sample_width'"),
        ("{", "", "Cannot read"),
    ],
)
def test_a_folder_that_we_cannot_run_is_refused(copy, before, after, message):
    config = copy / "transformer" / "config.json"
    config.write_text(config.read_text().replace(before, after))
    with pytest.raises(KineMaskError, match=message):
        open_backbone(copy)
