"""Small cards and faster kernels. The tests marked for CUDA run only where there is one."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from diffusers.hooks.group_offloading import ModuleGroup
from torch.overrides import TorchFunctionMode

from kinemask.backbones import open_backbone
from kinemask.controlnet import open_controlnet
from kinemask.errors import KineMaskError
from kinemask.runtime import Runtime, Weights, kernels
from kinemask.runtime.memory import bytes_of
from kinemask.runtime.offloading import blocks_to_stream
from kinemask.sampling import generate, settings_for

from ..conftest import Cancelled
from ..support import tiny
from ..support.pictures import disc_push

pytestmark = pytest.mark.usefixtures("guardrail")
every_family = pytest.mark.parametrize("family", tiny.SAVERS)
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="NO CUDA GPU, so this was NOT tested.")
PUSH = disc_push(tiny.SIZE, (40, 32), 12, (20, 0))


@pytest.fixture
def controlnet(family, folders, guardrail, tmp_path):
    return open_controlnet(tiny.save_tiny_controlnet(tmp_path / "net.safetensors", folders[family]))


def video(backbone, controlnet=None, runtime=None, push=PUSH, **options):
    backbone.guardrail.screen_video = lambda frames, _: frames
    settings = settings_for(backbone, controlnet, **{"size": tiny.SIZE, "frames": tiny.FRAMES, "steps": 2} | options)
    return generate(push, tiny.PROMPT, backbone, controlnet, settings, runtime).as_float()


def wrapped(*modules):
    """The layers whose forward is no longer their class's own."""
    layers = (layer for module in modules for layer in module.modules())
    return [layer for layer in layers if getattr(layer.forward, "__func__", None) is not type(layer).forward]


@every_family
def test_a_small_card_streams_blocks_one_at_a_time_and_changes_no_pixel(
    family, folders, controlnet, runtime, monkeypatch
):
    expected, moves = video(open_backbone(folders[family]), controlnet), []
    for name in ("onload_", "offload_"):
        move = getattr(ModuleGroup, name)
        monkeypatch.setattr(
            ModuleGroup, name, lambda group, n=name, m=move: moves.append((n, *group.modules)) or m(group)
        )
    backbone, runtime.capacity = open_backbone(folders[family]), lambda: 1
    backbone.codec.work_bytes = lambda *_: 0
    np.testing.assert_array_equal(video(backbone, controlnet, runtime), expected)
    transformer, network = backbone.transformer.module(runtime), controlnet.weights(backbone.dtype).module(runtime)
    visits = [index for index, (name, _) in enumerate(moves) if name == "onload_"]
    assert all(moves[index + 1] == ("offload_", moves[index][1]) for index in visits)
    visited, encoder = {moves[index][1] for index in visits}, backbone.text.weights.module(runtime)
    assert visited > {*backbone.blocks(transformer), *network.blocks}
    assert visited & set(encoder.modules())
    assert wrapped(transformer, network, encoder) == []


def test_cancelling_a_streamed_run_leaves_no_hook(backbone_folder, runtime):
    backbone, runtime.capacity = open_backbone(backbone_folder), lambda: 1
    runtime.cancel_when = lambda: ("Sampling", 1, 2) in runtime.reports
    with pytest.raises(Cancelled):
        video(backbone, runtime=runtime)
    assert wrapped(backbone.transformer.module(runtime)) == []


@pytest.mark.parametrize(("family", "advice"), [("cogvideox", "set guidance"), ("wan", "choose a smaller size")])
def test_running_out_of_memory_in_sampling_says_what_this_backbone_allows(family, advice, folders, runtime):
    def too_big(*_):
        raise torch.OutOfMemoryError

    backbone = open_backbone(folders[family])
    backbone.transformer.module(runtime).register_forward_pre_hook(too_big)
    with pytest.raises(KineMaskError, match=rf"out of GPU memory\. Close what else uses the GPU, or {advice}"):
        video(backbone)


@pytest.mark.parametrize(("excess", "streamed"), [(1, 2), (400, 2), (401, 3), (10**6, 5)])
def test_only_as_many_blocks_stream_as_must(excess, streamed):
    model = torch.nn.Sequential(torch.nn.ModuleList(torch.nn.Linear(10, 10, bias=False) for _ in range(5)))
    assert bytes_of(model) == 2000
    assert len(set(blocks_to_stream([model], excess))) == streamed


@pytest.mark.parametrize(("capacity", "stays"), [(None, False), (1000, False), (1500, True)])
def test_the_last_stages_model_stays_only_on_a_card_with_room_to_spare(capacity, stays, monkeypatch):
    runtime, moves = Runtime("meta"), []
    runtime.capacity = lambda: capacity
    first, second = (Weights(lambda _: torch.nn.Linear(10, 10, bias=False)) for _ in range(2))
    monkeypatch.setattr(first.module(runtime), "to", lambda device: moves.append(str(device)))
    runtime.bring(first)
    runtime.bring(second, work_bytes=100)
    assert moves == ["meta"] + ["cpu"] * (not stays)


def test_a_small_card_decodes_in_tiles_from_the_start(backbone_folder, runtime):
    backbone, tiled = open_backbone(backbone_folder), []
    vae = backbone.codec.weights.module(runtime)
    vae.decoder.register_forward_pre_hook(lambda *_: tiled.append(vae.use_tiling))
    runtime.capacity = lambda: backbone.codec.work_bytes(tiny.FRAMES, 64, 96)
    video(backbone, runtime=runtime, steps=1)
    assert (set(tiled), vae.use_tiling) == ({True}, False)


def test_a_new_seed_does_not_encode_the_picture_again_and_equals_a_fresh_run(backbone_folder, runtime):
    backbone, calls = open_backbone(backbone_folder), []
    backbone.codec.weights.module(runtime).encoder.register_forward_hook(lambda *_: calls.append(1))
    video(backbone, seed=1, steps=1)
    np.testing.assert_array_equal(
        video(backbone, seed=2, steps=1), video(open_backbone(backbone_folder), seed=2, steps=1)
    )
    assert len(calls) == 1
    video(backbone, push=disc_push(tiny.SIZE, (41, 32), 12, (20, 0)), steps=1)
    assert len(calls) == 2


def test_the_latents_are_not_looked_at_between_the_first_and_last_steps():
    class Looks(TorchFunctionMode):
        count = 0

        def __torch_function__(self, function, _, args=(), kwargs=None):
            self.count += function is torch.Tensor.isfinite
            return function(*args, **kwargs or {})

    with Looks() as looks:
        video(open_backbone("nano"), frames=17, steps=8)
    assert looks.count == 3  # after the first step, after the last, and after decoding


@every_family
def test_the_blocks_of_both_models_share_one_graph_across_runs(family, folders, controlnet, runtime, monkeypatch):
    graphs, compile = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda function: compile(function, backend=backend))
    backbone = open_backbone(folders[family], compile=True)
    np.testing.assert_allclose(
        video(backbone, controlnet), video(open_backbone(folders[family]), controlnet), atol=1e-4
    )
    runtime.capacity = lambda: 1
    video(backbone, controlnet, runtime, steps=1)
    assert len(graphs) == 1
    assert wrapped(backbone.transformer.module(runtime)) == []


def test_a_failed_compile_says_what_to_do(monkeypatch):
    def backend(*_):
        raise RuntimeError("no compiler")

    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function: compile(function, backend=backend))
    with pytest.raises(KineMaskError, match=r"(?s)Compiling failed.*Turn compile off"):
        video(open_backbone("nano", compile=True), frames=17)


@every_family
def test_sage_is_called_for_every_attention_of_both_models(family, folders, controlnet, monkeypatch):
    calls = []

    def sageattn(query, key, value, tensor_layout, is_causal):
        calls.append((tensor_layout, is_causal))
        return (query @ key.mT / query.shape[3] ** 0.5).softmax(3) @ value

    expected = video(open_backbone(folders[family], "float32"), controlnet, steps=1)
    monkeypatch.setitem(sys.modules, "sageattention", SimpleNamespace(sageattn=sageattn))
    monkeypatch.setattr(kernels, "_check_sage", lambda *_: None)
    backbone = open_backbone(folders[family], "float32", attention="sage")
    np.testing.assert_allclose(video(backbone, controlnet, steps=1), expected, atol=1e-4)
    assert calls == [("HND", False)] * (3 + 2) * (1 if family == "cogvideox" else 2)
    if family == "wan":  # once is enough: it is torch that must carry the switch into a graph
        compile, before = torch.compile, len(calls)
        monkeypatch.setattr(torch, "compile", lambda function: compile(function, backend="eager"))
        video(open_backbone(folders[family], "float32", attention="sage", compile=True), controlnet, steps=1)
        assert len(calls) == 2 * before


@every_family
def test_float8_halves_the_blocks_and_stays_near(family, folders, controlnet, runtime, monkeypatch):
    pytest.importorskip("torchao")
    for check in ("kinemask.runtime.kernels._check_float8", "torchao.quantization.quant_api._check_hardware_support"):
        monkeypatch.setattr(check, lambda _: None)  # a CPU can do the same sums, slowly
    monkeypatch.setattr(Runtime, "dtype", torch.bfloat16)
    plain, small = (open_backbone(folders[family], precision) for precision in ("auto", "float8"))
    with torch.inference_mode():  # as in the host
        frames = video(small, controlnet)
        runtime.capacity, small.codec.work_bytes = lambda: 1, lambda *_: 0
        np.testing.assert_array_equal(video(small, controlnet, runtime), frames)
    assert 0 < np.abs(frames - video(plain, controlnet)).mean() < 0.02
    sizes = [bytes_of(*each.blocks(each.transformer.module(runtime))) for each in (small, plain)]
    assert sizes[0] < 0.75 * sizes[1]
    with torch.inference_mode():
        moved = small.transformer.module(runtime).to("meta")
    assert all(parameter.is_meta for parameter in moved.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "float8"}, "float8 needs an NVIDIA RTX 40"),
        ({"attention": "sage"}, "SageAttention needs an NVIDIA GPU"),
        ({"attention": "flash"}, "torch or sage, not flash"),
    ],
)
def test_a_kernel_that_cannot_run_is_refused_on_opening(options, message):
    with pytest.raises(KineMaskError, match=message):
        open_backbone("nano", runtime=Runtime("cpu"), **options)


@cuda
@every_family
@pytest.mark.parametrize(
    ("options", "package"),
    [({}, "triton"), ({"attention": "sage"}, "sageattention"), ({"precision": "float8"}, "torchao")],
)
def test_on_cuda_the_real_compiled_kernels_stay_near(family, folders, controlnet, options, package):
    pytest.importorskip(package)
    torch.compiler.reset()
    frames = video(open_backbone(folders[family], compile=True, **options), controlnet)
    assert np.abs(frames - video(open_backbone(folders[family]), controlnet)).mean() < 0.02
