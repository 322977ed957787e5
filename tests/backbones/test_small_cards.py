"""The VAE and the guardrail on cards that are small, or unlike NVIDIA's."""

import diffusers
import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from kinemask.backbones import open_backbone
from kinemask.backbones.tiling import needed_bytes
from kinemask.runtime import Runtime

from ..conftest import Cancelled
from ..runtime.test_offloading import video
from ..support import tiny
from ..support.stand_ins.cosmos_guardrail import CosmosSafetyChecker

pytestmark = pytest.mark.usefixtures("guardrail")
every_family = pytest.mark.parametrize("family", tiny.SAVERS)
SHAPE = {"size": (288, 160), "frames": 9, "steps": 1, "guidance": 1}
CUDA = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
APPLE = RuntimeError("MPS backend out of memory (MPS allocated: 17.2 GB, other allocations: 1 GB, max allowed: 18 GB)")


@pytest.fixture
def backbone(family, folders, guardrail, tmp_path):
    free = family == "cogvideox" and tiny.save_backbone(tmp_path, use_learned_positional_embeddings=False)
    return open_backbone(free or folders[family], "float32")


def limit(backbone, runtime, pixels, error=CUDA):
    """Makes the decoder fail on a piece that is any wider, but not in a copy. Returns the widths that it decoded."""
    decoder, widths = backbone.codec.weights.module(runtime).decoder, []

    def check(module, arguments):
        width = arguments[0].shape[-1] * backbone.anatomy.latent_side
        if width > pixels and module is decoder:
            raise error
        widths.append(width)

    decoder.register_forward_pre_hook(check)
    return widths


@every_family
@pytest.mark.parametrize(("error", "side"), [(CUDA, 128), (APPLE, 64)])
def test_tiles_shrink_until_the_decode_fits_and_sampling_is_not_repeated(family, error, side, backbone, runtime):
    whole = video(backbone, **SHAPE)
    widths = limit(backbone, runtime, side + 10, error)
    frames = video(backbone, runtime=runtime, **SHAPE)
    assert (frames.shape, max(widths), runtime.reports.count(("Sampling", 1, 1))) == (whole.shape, side, 1)
    assert f"Decoding was done in tiles of {side} pixels" in runtime.notes[-1]
    assert not backbone.codec.weights.module(runtime).use_tiling


@every_family
@pytest.mark.parametrize("side", [64, 128, 192, 256, 384])
def test_tiles_of_every_side_put_each_pixel_in_its_place(family, side, backbone, runtime):
    """A random VAE sees far, so tiles change all that it paints. This one only enlarges."""
    vae, scale = backbone.codec.weights.module(runtime), backbone.anatomy.latent_side
    patch, channels = vae.config.get("patch_size") or 1, 48 if family == "wan" else 16

    def enlarge(latents, *_, **__):
        pixels = latents[:, :1].repeat_interleave(scale // patch, 3).repeat_interleave(scale // patch, 4)
        pixels = pixels.tanh().expand(-1, 3 * patch**2, -1, -1, -1)
        return (pixels, None) if family == "cogvideox" else pixels

    vae.decoder.forward = enlarge
    for width, height in [(720, 480), (1280, 704), (416, 608)]:
        latents = torch.randn(1, channels, 1, height // scale, width // scale)
        whole = backbone.codec.pixels(latents, runtime)
        with backbone.codec.tiled(vae, side):
            torch.testing.assert_close(backbone.codec.pixels(latents, runtime), whole)


@pytest.mark.parametrize("family", ["wan"])
def test_if_no_tile_fits_the_cpu_decodes_and_the_next_run_is_as_before(family, backbone, runtime):
    whole = video(backbone, size=(64, 64), steps=1)
    limit(backbone, runtime, 0)
    np.testing.assert_array_equal(video(backbone, runtime=runtime, size=(64, 64), steps=1), whole)
    assert "done on the CPU" in runtime.notes[-1]
    backbone.codec.weights.module(runtime).decoder._forward_pre_hooks.clear()
    np.testing.assert_array_equal(video(backbone, size=(64, 64), steps=1), whole)


def test_a_vae_that_cannot_even_be_moved_to_the_card_works_on_the_cpu(backbone_folder, runtime):
    backbone, bring = open_backbone(backbone_folder), runtime.bring

    def full(*models, **options):
        if backbone.codec.weights in models:
            raise CUDA
        bring(*models, **options)

    runtime.bring = full
    assert video(backbone, runtime=runtime, steps=1).std() > 0.05
    assert runtime.notes[-1].startswith("Decoding does not fit the GPU")


def test_a_decode_that_overflows_in_float16_is_done_again_in_float32(folders, runtime):
    backbone = open_backbone(folders["wan"], "float16")
    expected = video(backbone, steps=1)
    decoder = backbone.codec.weights.module(runtime).decoder
    decoder.register_forward_hook(lambda _, __, pixels: pixels * torch.nan if pixels.dtype == torch.float16 else pixels)
    np.testing.assert_allclose(video(backbone, runtime=runtime, steps=1), expected, atol=0.02)
    assert decoder.conv_in.weight.dtype == torch.float16


def test_another_error_is_not_taken_for_a_lack_of_memory(backbone_folder, runtime):
    backbone = open_backbone(backbone_folder)
    limit(backbone, runtime, 0, RuntimeError("an illegal memory access was encountered"))
    with pytest.raises(RuntimeError, match="illegal"):
        video(backbone, steps=1)


@pytest.mark.parametrize("family", ["wan"])
def test_cancel_between_two_tiles(family, backbone, runtime):
    widths = limit(backbone, runtime, 64)
    runtime.cancel_when = lambda: len(widths) == 2
    with pytest.raises(Cancelled):
        video(backbone, runtime=runtime, **SHAPE)
    assert (len(widths), backbone.codec.weights.module(runtime).use_tiling) == (2, False)


def test_an_apple_gpu_has_a_capacity(monkeypatch):
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 12e9)
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 2e9)
    assert 8e9 < Runtime("mps").capacity() < 10e9


@pytest.mark.parametrize(
    ("enabled", "version", "dtype", "unfolds"),
    [
        (False, 91500, torch.bfloat16, True),
        (True, 91002, torch.bfloat16, True),
        (True, 91002, torch.float32, False),
        (True, 91500, torch.bfloat16, False),
    ],
)
def test_which_cards_lack_cudnn_for_conv3d(enabled, version, dtype, unfolds, backbone_folder, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "enabled", enabled)
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.9.0"))
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: version)
    card, backbone = Runtime("cuda"), open_backbone(backbone_folder, str(dtype).removeprefix("torch."), Runtime("cpu"))
    more = needed_bytes(backbone.codec, card, (49, 240, 360)) - needed_bytes(
        backbone.codec, Runtime("cpu"), (49, 240, 360)
    )
    assert more / 1e9 == pytest.approx(10.7 * unfolds, abs=0.1)


@every_family
def test_the_unfolded_allowance_covers_the_true_vaes_largest_convolution(family, folders):
    backbone, columns = open_backbone(folders[family], "bfloat16"), []

    def count(layer, _, output):
        columns.append(layer.weight[0].numel() * output[0, 0].numel() * 2)

    with FakeTensorMode(allow_non_fake_inputs=True):
        config = backbone.source.config("vae/config.json") | tiny.TRUE_VAES[family]
        vae = getattr(diffusers, backbone.anatomy.vae_class).from_config(config)
        for layer in vae.modules():
            if isinstance(layer, torch.nn.Conv3d):
                layer.register_forward_hook(count)
        side = 128 // backbone.anatomy.latent_side
        vae.decode(torch.empty(1, 48 if family == "wan" else 16, 3, side, side))
    assert 0.5 < max(columns) / backbone.codec.im2col_bytes(9, 128, 128) <= 1


@pytest.mark.parametrize(("capacity", "fails", "visits"), [(8e9, False, 0), (24e9, False, 2), (24e9, True, 2)])
def test_the_guardrail_visits_only_a_card_that_holds_it(capacity, fails, visits, folders, guardrail, monkeypatch):
    card, moves = Runtime("meta"), []
    card.capacity = lambda: capacity

    def move(_, device):
        moves.append(str(device))
        if fails and moves[-1] == "meta":
            raise CUDA

    monkeypatch.setattr(CosmosSafetyChecker, "to", move)
    backbone = open_backbone(folders["cosmos"])
    backbone.guardrail.screen_prompt("a tin", card)
    assert backbone.guardrail.screen_video(np.zeros((2, 32, 32, 3), np.float32), card)[0, 0, 0, 0] == 255
    assert (moves, [kind for kind, *_ in guardrail()]) == (["meta", "cpu"] * visits, ["text", "video"])
