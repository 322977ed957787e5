"""A real host with tiny models of core's own classes, and graphs that put the pack's patches on them."""

import itertools
import shutil
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.torch import load_file, save_file

from kinemask import examples
from kinemask.arrows import dump_arrows
from kinemask.research.evaluation import metrics
from kinemask.research.evaluation.segmenters import ByColour

from . import ROOT, host
from .guides import cut_and_drag

GOLDEN = ROOT / "tests" / "golden" / "goal_force.safetensors"
EXPERTS = tuple(f"wan2.2_i2v_{expert}_noise_14B_fp8_scaled" for expert in ("high", "low"))
UMT5 = "umt5_xxl_fp8_e4m3fn_scaled.safetensors"


def part_of(file, prefix):
    return {key.removeprefix(prefix): each for key, each in load_file(file).items() if key.startswith(prefix)}


@contextmanager
def native_host(base):
    shutil.copytree(Path(__file__).with_name("probes"), base / "custom_nodes" / "probes")
    for name, prefix in (("controlnet/step-3000", "weights."), ("diffusion_models/golden", "backbone.")):
        path = base / "models" / f"{name}.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(part_of(GOLDEN, prefix), path)
    with host.real_host(base) as client:
        assert client.json("/object_info/Dump"), (base / "host.log").read_text()
        client.recent = bool(client.json("/object_info/EmptyMiniMaxH3LatentAV"))
        yield client


class Link(list):
    """A node's first output. Calling it gives another."""

    def __call__(self, slot):
        return Link([self[0], slot])


class Graph(dict):
    """`graph.KSampler(model=...)` adds a node of that class."""

    def __getattr__(self, class_type):
        def add(**inputs):
            key = str(len(self))
            self[key] = {"class_type": class_type, "inputs": inputs}
            return Link([key, 0])

        return add

    def arrows(self, picture=examples.PICTURE.name, arrow=examples.ARROW):
        self.image, self.sam2 = self.LoadImage(image=picture), self.KineMaskLoadSAM2(model="facebook/sam2.1-hiera-tiny")
        return self.KineMaskArrows(image=self.image, arrows=dump_arrows([arrow]))

    def draft(self, frames=9, size=(96, 64), **scene):
        return self.KineMaskDraft(
            arrows=self.arrows(**scene), sam2=self.sam2, width=size[0], height=size[1], frames=frames
        )

    def unet(self, name, dtype="default"):
        return self.UNETLoader(unet_name=f"{name}.safetensors", weight_dtype=dtype)

    def vae(self, name):
        return self.VAELoader(vae_name=f"{name}.safetensors")

    def texts(self, kind="wan"):
        clip = self.CLIPLoader(clip_name=UMT5, type=kind)
        return {name: self.CLIPTextEncode(clip=clip, text=name) for name in ("positive", "negative")}


@dataclass
class Family:
    """What a stock sampler needs, as core's own nodes make it."""

    graph: Graph
    models: list
    vae: Link
    conds: dict
    latent: Link
    draft: Link
    motion: Link
    offset: int = 0  # latent frames before the video's own

    def guided(self, **levels):
        patch = {"vae": self.vae, "latent": self.latent, "draft": self.draft(2)} | levels
        return [self.graph.KineMaskGuide(model=model, **patch) for model in self.models]

    def sample(self, models, steps, split=None, cfg=1.0, sampler="euler", seed=0, scheduler="simple"):
        """Through KSampler, or KSamplerAdvanced once for each side of a split."""
        shared = {"steps": steps, "cfg": cfg, "sampler_name": sampler, "scheduler": scheduler, **self.conds}
        if split is None:
            return self.graph.KSampler(model=models[0], seed=seed, latent_image=self.latent, denoise=1.0, **shared)
        latent = self.latent
        for model, (start, end) in zip(itertools.cycle(models), ((0, split), (split, steps))):
            noise = {"add_noise": "disable" if start else "enable", "noise_seed": seed}
            noise["return_with_leftover_noise"] = "disable" if start else "enable"
            latent = self.graph.KSamplerAdvanced(
                model=model, latent_image=latent, start_at_step=start, end_at_step=end, **noise, **shared
            )
        return latent


def family(name, frames=None, size=(96, 64), scene=(), **shape):
    """`shape` overrides what the latent's node takes from the draft."""
    graph = Graph()
    draft = graph.draft(frames or {"h3": 22, "ltx": 17, "ltx_guide": 17}.get(name, 9), size, **dict(scene))
    motion = graph.KineMaskDraftMotion(draft=draft(2))
    shape = {"width": motion(5), "height": motion(6), "length": motion(7), "batch_size": 1} | shape
    offset = int(name == "vace_reference")
    return Family(graph, *_BUILDERS[name.split("_")[0]](graph, name, motion, draft, shape), draft, motion, offset)


def _conditioned(start):
    return {"positive": start, "negative": start(1)}, start(2)


def _wan(graph, name, picture, draft, shape):
    models = [graph.unet(expert, "fp8_e4m3fn" if name == "wan_fp8" else "default") for expert in EXPERTS]
    if name == "wan_fp8":
        lora = {"lora_name": "wan2.2_i2v_lightx2v_4steps_lora_v1_high_noise.safetensors", "strength_model": 1.0}
        models = [graph.Watched(model=graph.LoraLoaderModelOnly(model=each, **lora), share=0.5) for each in models]
    vae, models = graph.vae("wan_2.1_vae"), [graph.ModelSamplingSD3(model=each, shift=5.0) for each in models]
    return (
        models,
        vae,
        *_conditioned(graph.WanImageToVideo(**graph.texts(), vae=vae, **{"start_image": picture} | shape)),
    )


def _5b(graph, name, picture, draft, shape):
    vae = graph.vae("wan2.2_vae")
    latent = graph.Wan22ImageToVideoLatent(vae=vae, start_image=picture, **shape)
    return [graph.unet("wan2.2_ti2v_5B_fp16")], vae, graph.texts(), latent


def _vace(graph, name, picture, draft, shape):
    vae, control = graph.vae("wan_2.1_vae"), graph.KineMaskControlVideo(draft=draft(2), kind="vace")
    shape |= {"control_video": control, "control_masks": control(1), "strength": 1.0}
    shape |= {"reference_image": picture} if name == "vace_reference" else {}
    return (
        [graph.unet("wan2.1_vace_14B_fp16")],
        vae,
        *_conditioned(graph.WanVaceToVideo(**graph.texts(), vae=vae, **shape)),
    )


def _hunyuan(graph, name, picture, draft, shape):
    vae = graph.vae("hunyuan_1.5")
    start = graph.HunyuanVideo15ImageToVideo(**graph.texts("minimax"), vae=vae, start_image=picture, **shape)
    return [graph.unet("hunyuan_1.5")], vae, *_conditioned(start)


def _ltx(graph, name, picture, draft, shape):
    file = {"ckpt_name": "ltx-2.3-22b-dev-fp8.safetensors"}
    model, conds = graph.CheckpointLoaderSimple(**file), graph.texts("ltxv")
    video = graph.LTXVImgToVideoInplace(
        vae=model(2),
        image=picture,
        latent=graph.EmptyLTXVLatentVideo(**shape),
        strength=0.7 if name == "ltx" else 1.0,
        bypass=False,
    )
    if name == "ltx_guide":
        conds, video = _conditioned(
            graph.LTXVAddGuide(**conds, vae=model(2), latent=video, image=picture, frame_idx=-1, strength=1.0)
        )
    sound = graph.LTXVEmptyLatentAudio(
        frames_number=shape["length"], frame_rate=25, batch_size=1, audio_vae=graph.LTXVAudioVAELoader(**file)
    )
    return [model], model(2), conds, graph.LTXVConcatAVLatent(video_latent=video, audio_latent=sound)


def _h3(graph, name, picture, draft, shape):
    vae, clip = graph.vae("minimax_h3"), graph.CLIPLoader(clip_name=UMT5, type="minimax")
    del shape["batch_size"]
    start = graph.MiniMaxH3ImageToVideo(clip=clip, vae=vae, prompt="a push", first_frame=picture, **shape)
    return [graph.unet("minimax_h3")], vae, {"positive": start, "negative": start}, start(1)


_BUILDERS = {"wan": _wan, "5b": _5b, "vace": _vace, "hunyuan": _hunyuan, "ltx": _ltx, "h3": _h3}


def tensors(client, graph, *outputs):
    """Runs the graph, and gives what these Dump or Prediction nodes saved."""
    result = client.run(graph)
    assert result["status"]["status_str"] == "success", host.event(result, "execution_error")
    return [load_file(result["outputs"][output[0]]["tensors"][0]) for output in outputs]


def counts(client, graph=(), after=None):
    """What the host counted while it made the latent `after`. With no graph, all that it counted since it last told."""
    if graph:
        counts(client)
    inputs = {"nonce": uuid.uuid4().hex} | ({"after": after} if graph else {})
    result = client.run(dict(graph) | {"counts": {"class_type": "Counts", "inputs": inputs}})
    assert result["status"]["status_str"] == "success", host.event(result, "execution_error")
    return result["outputs"]["counts"]["counts"][0]


def nano(graph, draft, picture, sampling):
    """`draft` is a link to a DRAFT output."""
    vae = graph.NanoVAE(like=graph.vae("wan_2.1_vae"))
    start = graph.NanoStart(vae=vae, image=picture)
    models = [graph.NanoModel(sampling=sampling) for _ in range(2 if sampling == "flow" else 1)]
    return Family(graph, models, vae, {"positive": start, "negative": start}, start(1), lambda _: draft, None)


def nano_iou(client, clips, sampling, guided, levels=(), **sampler):
    """The mean over clips, guided by a cut-and-drag animation of their true motion."""
    scores = []
    for clip in clips:
        true, truth = clip.video().as_bytes(), clip.truth()
        guide, file = cut_and_drag(true[0], truth.labels), client.base / f"guide {clip.seed}.npz"
        np.savez(file, frames=guide.frames, masks=guide.masks)
        graph = Graph()
        draft = graph.GivenDraft(file=str(file))
        setup = nano(graph, draft, draft(1), sampling)
        latent = setup.sample(setup.guided(**dict(levels)) if guided else setup.models, seed=clip.seed, **sampler)
        [saved] = tensors(client, graph, graph.Dump(image=graph.VAEDecode(samples=latent, vae=setup.vae)))
        video = (saved["image"] * 255).round().byte().numpy()
        scores.append(metrics.score(video, ByColour()(video, truth), true, truth)["iou"])
    return metrics.mean(scores)
