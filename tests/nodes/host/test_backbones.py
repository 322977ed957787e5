"""Each family in a real ComfyUI, and Wan from files that the host's own classes saved."""

import shutil
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from kinemask.backbones import open_backbone_files
from kinemask.controlnet import ControlNet, predict, save_controlnet
from kinemask.errors import KineMaskError

from ...support import ROOT, host, tiny
from ...support.host import node_id, workflow
from ...support.stand_ins import cosmos_guardrail
from .test_host import failure, frames, with_frames

FILES = "diffusion_models/wan.safetensors", "vae/wan.safetensors", "text_encoders/umt5.safetensors"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    if host.MISSING:
        pytest.skip(host.WHY)
    folder = tmp_path_factory.mktemp("single files")
    (folder / "spiece.model").write_bytes(tiny.spiece_model())
    script = ROOT / "tests" / "support" / "host_wan.py"
    subprocess.run([host.PYTHON, script, host.COMFYUI, folder, folder / "spiece.model"], check=True, cwd=folder)
    return folder


def graph_for(backbone, controlnet, **changes):
    """The paper's workflow, with only its loaders changed and a small size."""
    sampler = {"steps": 2, "width": tiny.SIZE[0], "height": tiny.SIZE[1], "frames": tiny.FRAMES}
    loaders = {"LoadBackbone": {"model": backbone}, "LoadControlNet": {"model": controlnet}}
    return with_frames(workflow("kinemask", Sampler=sampler, **loaders, **changes))


def install(comfyui, folders, family):
    shutil.copytree(folders[family], comfyui.models / "diffusers" / family, dirs_exist_ok=True)
    tiny.save_tiny_controlnet(comfyui.models / "controlnet" / f"{family}.safetensors", folders[family], name=family)
    return family, f"{family}.safetensors"


@pytest.mark.parametrize(("family", "fps"), [("cogvideox", 8), ("wan", 24), ("cosmos", 16)])
def test_swapping_the_backbone_changes_only_the_loaders(family, fps, comfyui, folders, guardrail):
    backbone, controlnet = install(comfyui, folders, family)
    steered = comfyui.run(graph_for(backbone, controlnet))
    [(video, rate)] = comfyui.videos(steered)
    assert (video.shape, rate) == ((9, 64, 96, 3), fps)
    assert np.abs(frames(comfyui, steered) - frames(comfyui, comfyui.run(graph_for(backbone, "none")))).max() > 2
    other = "kinemask_cogvideox.safetensors" if family != "cogvideox" else install(comfyui, folders, "wan")[1]
    assert f"(family {family})" in failure(comfyui.run(graph_for(backbone, other)))


def test_the_host_cannot_skip_cosmoss_guardrail(comfyui, folders, guardrail):
    models, mark = install(comfyui, folders, "cosmos"), cosmos_guardrail.MARK
    video = frames(comfyui, comfyui.run(graph_for(*models, EventPrompt={"text": "the tin"})))
    assert (video[:, :mark, :mark] == 255).all()
    assert cosmos_guardrail.calls(comfyui.base / "guardrail.log")[-2] == ["text", "the tin"]
    assert "refused the prompt" in failure(comfyui.run(graph_for(*models, EventPrompt={"text": "a forbidden tin"})))


@torch.no_grad()
def test_single_files_compute_what_the_hosts_own_models_do(models, runtime):
    backbone = open_backbone_files(*(models / file for file in FILES), "float32")
    truth = load_file(models / "wan_truth.safetensors", str(runtime.device))
    conditioning = backbone.conditioning(truth["noisy"][:, :, :1], truth["text"], 9)
    transformer = backbone.transformer.on_device(runtime)
    found = {
        "prediction": predict(backbone, transformer, truth["noisy"], torch.tensor(700), conditioning),
        "latents": backbone.codec.encode(truth["pixels"], None, runtime),
        "decoded": backbone.codec.pixels(truth["latents"], runtime),
        "embedding": backbone.text.embed(["the red tin hits the blue block"], runtime)[
            :, : truth["embedding"].shape[1]
        ],
    }
    torch.testing.assert_close(found, {name: truth[name] for name in found}, atol=1e-4, rtol=1e-4)


def test_single_files_run_in_the_host_with_a_controlnet(comfyui, models):
    shutil.copytree(models, comfyui.models, dirs_exist_ok=True)
    network = ControlNet.from_backbone(open_backbone_files(*(models / file for file in FILES)))
    save_controlnet(network, comfyui.models / "controlnet" / "files.safetensors", "Wan", 2)
    graph = graph_for("", "files.safetensors")
    names = {"diffusion_model": "wan.safetensors", "vae": "wan.safetensors", "text_encoder": "umt5.safetensors"}
    loader = {"class_type": "KineMaskLoadBackboneFiles", "inputs": names | {"precision": "bfloat16"}}
    graph[node_id(graph, "LoadBackbone")] = loader
    [(video, fps)] = comfyui.videos(comfyui.run(graph))
    assert (video.shape, fps) == ((9, 64, 96, 3), 24)
    assert video.std() > 5
    loader["inputs"]["vae"] = "../diffusion_models/wan.safetensors"
    assert "points outside" in str(comfyui.json("/prompt", {"prompt": graph}))


@pytest.mark.parametrize(
    ("index", "damage", "message"),
    [
        (0, lambda tensors: tensors.pop("blocks.1.ffn.2.bias"), "lacks 1 of its tensors"),
        (0, lambda tensors: tensors.update({"img_emb.proj.0.bias": torch.zeros(1)}), "unknown tensors"),
        (0, lambda tensors: tensors.update({"head.head.weight_scale": torch.ones(1)}), "unknown tensors"),
        (0, lambda tensors: tensors.pop("patch_embedding.weight"), "is not Wan2.2-5B's diffusion model"),
        (1, lambda tensors: tensors.update({"conv2.weight": torch.zeros(16, 16)}), "16 latent channels, not 48"),
        (2, lambda tensors: tensors.pop("spiece_model"), "has no spiece_model"),
    ],
)
def test_single_files_load_strictly(index, damage, message, models, tmp_path):
    files = [models / file for file in FILES]
    tensors = load_file(files[index])
    damage(tensors)
    files[index] = tmp_path / "bad.safetensors"
    save_file(tensors, files[index])
    with pytest.raises(KineMaskError, match=f"bad.safetensors .*{message}"):
        open_backbone_files(*files)
