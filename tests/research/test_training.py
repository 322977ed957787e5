import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from diffusers import CogVideoXDDIMScheduler, CogVideoXTransformer3DModel
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from kinemask.backbones import as_pixels, open_backbone
from kinemask.controlnet import ControlNet, Layout, open_controlnet
from kinemask.errors import KineMaskError
from kinemask.research.config import Recipe, load_config
from kinemask.research.dataset.clips import open_dataset
from kinemask.research.training.loop import Objective, _optimizers, _restore
from kinemask.research.training.run import Run, train_run
from kinemask.research.training.samples import Samples, cutoff, entries_of, fill_cache
from kinemask.runtime import Runtime

from ..conftest import Cancelled
from ..support import ROOT, tiny
from ..support.pictures import read_video
from ..support.servers import free_port, until
from ..support.worlds import TINY, dataset

pytestmark = pytest.mark.usefixtures("brief_samples")
QUICK = {"steps": 6, "batch": 4, "micro_batch": 2, "learning_rate": 3e-3, "warmup_steps": 0, "precision": "no"}
QUICK |= {"layers": 2, "save_every": 2, "workers": 0}


@pytest.fixture(autouse=True)
def _fresh_accelerator():
    AcceleratorState._reset_state(True)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("clips"), TINY)


@pytest.fixture
def run(clips, backbone_folder, tmp_path):
    def make(name="run", stages=(1, 2), **recipe):
        return Run(tmp_path / name, str(backbone_folder), [clips], Recipe(**QUICK | recipe), stages)

    return make


def losses(folder):
    return [event.value for event in EventAccumulator(str(folder / "curves")).Reload().Scalars("loss")]


def batch_of(clips, backbone, stage, count=4):
    entries = entries_of([clips], backbone, Runtime("cpu"))
    fill_cache(entries, slice(None), backbone, Runtime("cpu"))
    return torch.utils.data.default_collate([Samples(entries, Recipe(), stage)[number] for number in range(count)])


def loss_of(clips, backbone_folder, controlnet=None):
    runtime = Runtime("cpu")
    backbone = open_backbone(backbone_folder, runtime=runtime)
    network = controlnet and open_controlnet(controlnet).weights(torch.float32).module(runtime)
    with torch.no_grad():
        return float(
            Objective(backbone, backbone.transformer.module(runtime), network, Recipe(), 9)(
                batch_of(clips, backbone, 2, 16)
            )
        )


def test_two_stages_lower_the_loss_and_leave_curves_samples_and_a_usable_file(run, clips, backbone_folder, runtime):
    both = run(steps=12)
    result = train_run(both, runtime)
    assert loss_of(clips, backbone_folder, result) < 0.98 * loss_of(clips, backbone_folder)
    assert [open_controlnet(both.result(stage)).stage for stage in (1, 2)] == [1, 2]
    assert json.loads((both.work(2) / "settings.json").read_text())["start"] == "stage1.safetensors"
    assert len(losses(both.work(1))) == 12
    assert read_video(both.work(2) / "sample_000012.mp4")[0].shape == (9, 64, 96, 3)


def test_the_backbone_stays_frozen_and_checkpointing_changes_no_gradient(clips, backbone_folder, controlnet_file):
    gradients, runtime = [], Runtime("cpu")
    for checkpointing in (False, True):
        backbone = open_backbone(backbone_folder, runtime=runtime)
        transformer, network = (
            backbone.transformer.module(runtime),
            open_controlnet(controlnet_file).weights(torch.float32),
        )
        objective = Objective(
            backbone, transformer, network.module(runtime), Recipe(gradient_checkpointing=checkpointing), 9
        )
        objective(batch_of(clips, backbone, 1)).backward()
        assert all(parameter.grad is None for parameter in transformer.parameters())
        assert not set(objective.parameters()) & set(transformer.parameters())
        gradients.append([parameter.grad for parameter in objective.parameters()])
    assert all(gradient is not None for gradient in gradients[0])
    torch.testing.assert_close(*gradients)


def test_noising_is_the_stock_schedulers(backbone_folder):
    clean, noise = torch.randn(2, 3, 16, 3, 8, 12)
    noisy, t, target = open_backbone(backbone_folder).schedule.noised(clean, noise, torch.tensor([0.0, 0.4, 1.0]))
    scheduler = CogVideoXDDIMScheduler(**tiny.SCHEDULER)
    assert t.tolist() == [0, 400, 999]
    torch.testing.assert_close(
        (noisy, target), (scheduler.add_noise(clean, noise, t), scheduler.get_velocity(clean, noise, t))
    )


def test_stage_1_sees_every_mask_and_stage_2_mostly_the_first(clips, backbone_folder):
    backbone = open_backbone(backbone_folder, runtime=Runtime("cpu"))
    dense, cut = (batch_of(clips, backbone, stage, 24)["control"].abs().amax(dim=(1, 3, 4)) > 0 for stage in (1, 2))
    assert dense[:, :3].all()
    assert cut[:, 0].all()
    assert 6 < (~cut[:, 1]).sum() < 20
    rng = np.random.default_rng(0)
    counts = np.bincount([cutoff(rng, 49, Recipe()) for _ in range(20_000)])
    assert (len(counts), counts[0], counts[1] / 20_000) == (50, 0, pytest.approx(0.5, abs=0.01))
    assert counts[2:12].sum() > 3 * counts[-10:].sum()


def test_changed_captions_change_the_cached_embeddings_and_the_loss(clips, backbone_folder, tmp_path):
    copy = open_dataset(shutil.copytree(clips.folder, tmp_path / "copy"))
    backbone = open_backbone(backbone_folder, runtime=Runtime("cpu"))
    before = batch_of(copy, backbone, 0), loss_of(copy, backbone_folder)
    for clip in copy.clips:
        clip.file(".txt").write_text(tiny.PROMPT)
    after = batch_of(copy, backbone, 0), loss_of(copy, backbone_folder)
    assert not torch.equal(before[0]["text"], after[0]["text"])
    assert torch.equal(before[0]["clean"], after[0]["clean"])
    assert before[1] != after[1]


@pytest.mark.parametrize("recipe", [{}, {"optimizer": "muon", "precision": "bf16"}], ids=["adamw", "muon"])
def test_a_stopped_run_resumes_to_the_same_weights(run, runtime, recipe):
    whole = load_file(train_run(run("whole", **recipe), runtime))
    runtime.reports.clear()
    runtime.cancel_when = lambda: ("Training stage 2", 3, 6) in runtime.reports
    with pytest.raises(Cancelled):
        train_run(run(**recipe), runtime)
    runtime.reports.clear()
    runtime.cancel_when = lambda: False
    torch.testing.assert_close(load_file(train_run(run(**recipe), runtime)), whole, rtol=0, atol=0)
    assert [done for stage, done, _ in runtime.reports if "Training" in stage] == [3, 4, 5, 6]


def test_an_offloaded_optimiser_learns_the_same_and_resumes_a_run_that_had_none(run, runtime):
    whole = load_file(train_run(run("whole", (2,)), runtime))
    runtime.reports.clear()
    runtime.cancel_when = lambda: ("Training stage 2", 3, 6) in runtime.reports
    with pytest.raises(Cancelled):
        train_run(run(stages=(2,)), runtime)
    runtime.cancel_when, runtime.capacity = lambda: False, lambda: 2**31
    torch.testing.assert_close(load_file(train_run(run(stages=(2,)), runtime)), whole, rtol=0, atol=0)
    assert runtime.notes == ["The GPU's free memory is short, so the optimiser works in RAM."]


def test_an_offloaded_controlnet_works_in_the_backbones_precision(clips, backbone_folder, controlnet_file):
    gradients, runtime = [], Runtime("cpu")
    for offload in (False, True):
        backbone = open_backbone(backbone_folder, "bfloat16")
        network = open_controlnet(controlnet_file).weights(torch.float32).module(runtime)
        objective = Objective(backbone, backbone.transformer.module(runtime), network, Recipe(offload=offload), 9)
        with torch.autocast("cpu", torch.bfloat16):
            objective(batch_of(clips, backbone, 1)).backward()
        objective.fetch_gradients()
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in network.parameters()]))
    assert {(each.dtype, each.grad) for each in objective.parameters()} == {(torch.bfloat16, None)}
    assert (gradients[0] - gradients[1]).norm() < 0.05 * gradients[0].norm()


def command(run, tmp_path, **recipe):
    lines = (f"{key} = {json.dumps(value)}" for key, value in (QUICK | recipe).items())
    (tmp_path / "quick.toml").write_text("\n".join(["[controlnet]", *lines]))
    options = ["--config", tmp_path / "quick.toml", "--data", run.datasets[0].folder, "--backbone", run.backbone]
    return ["-m", "kinemask", "train", *options, "--stage", "1", "-o", run.folder]


ON_CPU = {"cwd": ROOT, "env": os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}}


def test_a_killed_process_and_two_processes_both_match_one(run, tmp_path):
    alone, killed, pair = (run(name, (1,), steps=16) for name in ("alone", "killed", "pair"))
    subprocess.run([sys.executable, *command(alone, tmp_path, steps=16)], check=True, **ON_CPU)
    with subprocess.Popen([sys.executable, *command(killed, tmp_path, steps=16)], **ON_CPU) as process:
        until((killed.work(1) / "state.pt").exists, 200)
        process.kill()
    assert not killed.result(1).exists()
    subprocess.run([sys.executable, *command(killed, tmp_path, steps=16, workers=1)], check=True, **ON_CPU)
    torch.testing.assert_close(load_file(killed.result(1)), load_file(alone.result(1)), rtol=0, atol=0)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", f"--master_port={free_port()}"]
    subprocess.run([*launch, *command(pair, tmp_path, steps=16)], check=True, **ON_CPU)
    assert losses(pair.work(1)) == pytest.approx(losses(alone.work(1)), rel=1e-4)
    torch.testing.assert_close(load_file(pair.result(1)), load_file(alone.result(1)), rtol=0, atol=1e-4)


def test_a_nan_stops_the_run_and_keeps_the_last_good_state(run, runtime, monkeypatch):
    drawn = Samples.__getitem__
    with monkeypatch.context() as patch:
        patch.setattr(
            Samples,
            "__getitem__",
            lambda self, n: drawn(self, n) | ({"noise": drawn(self, n)["noise"] / 0} if n >= 12 else {}),
        )
        with pytest.raises(KineMaskError, match=r"Step 4 gave NaN.*still holds the last good state"):
            train_run(run(), runtime)
    state = torch.load(run().work(1) / "state.pt")
    assert state["step"] == 2
    assert all(tensor.isfinite().all() for tensor in state["weights"].values())
    assert not run().result(1).exists()


def test_training_state_of_format_1_still_opens(backbone_folder, runtime):
    backbone = open_backbone(backbone_folder, runtime=Runtime("cpu"))
    network = ControlNet.from_backbone(backbone, layers=1)
    objective = Objective(backbone, backbone.transformer.module(runtime), network, Recipe(), 9)
    optimizers = _optimizers(objective, Recipe())
    assert _restore(ROOT / "tests/stored/state_v1.pt", objective, optimizers) == 2
    assert network.projections[0].weight.any()
    assert len(optimizers[0].state) == len(list(network.parameters()))


def test_fine_tuning_gives_a_backbone_that_opens(run, clips, backbone_folder, runtime):
    tuned = train_run(run(stages=(0,)), runtime)
    assert loss_of(clips, tuned) < 0.98 * loss_of(clips, backbone_folder)


def test_a_new_nano_has_a_codec_that_keeps_the_picture(tmp_path, runtime):
    discs = dataset(tmp_path / "discs", seeds=range(12))
    recipe = load_config("nano").finetune.model_copy(update={"steps": 2})
    nano = open_backbone(train_run(Run(tmp_path / "run", "new", [discs], recipe, (0,)), runtime), "float32")
    pixels = as_pixels(discs.clips[0].video().frames)
    assert (
        nano.codec.pixels(nano.codec.encode(pixels, None, runtime), runtime).cpu() - pixels
    ).std() < 0.4 * pixels.std()


def test_bad_input_is_named_before_training(run, runtime, tmp_path):
    train_run(run(stages=(1,)), runtime)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").touch()
    discs, held_out = (
        dataset(tmp_path / "discs", seeds=range(1)),
        dataset(tmp_path / "test", TINY, split="test", seeds=range(1)),
    )
    runtime.reports.clear()
    for bad, message in [
        (run(learning_rate=1e-3), "holds another run .learning_rate 0.003, not 0.001"),
        (run("mine"), "not empty and holds no training run"),
        (run("other", batch=5), "batch of 5 does not divide"),
        (replace(run("other"), datasets=[discs]), "does not suit .* only 9 frames, not 17"),
        (replace(run("other"), datasets=[*run().datasets, discs]), "differ in size or frame count"),
        (replace(run("other"), datasets=[held_out]), "is a test set"),
    ]:
        with pytest.raises(KineMaskError, match=message):
            train_run(bad, runtime)
    assert runtime.reports == []
    assert not (tmp_path / "other").exists()


def test_the_paper_size_config_has_the_right_shapes_on_the_meta_device(backbone_folder):
    config, backbone = load_config("cogvideox"), open_backbone(backbone_folder, "float32")
    backbone.config |= tiny.TRUE_SIZE
    (width, height), frames = config.world.size, config.world.frames
    with torch.device("meta"):
        transformer = CogVideoXTransformer3DModel.from_config(backbone.config).requires_grad_(False)
        network = ControlNet(
            Layout("cogvideox", backbone.config | {"num_layers": config.controlnet.layers}, projection=3072)
        )
        latents = torch.empty(1, 16, (frames + 3) // 4, height // 8, width // 8)
        batch = {"clean": latents, "noise": latents, "picture": latents[:, :, :1], "text": torch.empty(1, 226, 4096)}
        batch["control"] = torch.empty(1, 3, frames, height, width)
    Objective(backbone, transformer, network, config.controlnet, frames)(batch | {"level": torch.ones(1)}).backward()
    assert all(parameter.grad.shape == parameter.shape for parameter in network.parameters())
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(1.15e9, rel=0.02)
