"""The backbone, its ControlNet and classifier-free guidance, as the one function that the loop calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from ..backbones import Backbone, Conditioning
from ..controlnet import Checkpoint, Control, predict
from ..controlnet.network import width_of
from ..errors import KineMaskError
from ..runtime import Runtime
from ..runtime.memory import is_out_of_memory

Denoiser = Callable[[Tensor, int], Tensor]  # the prediction for these latents at this step
LIVE_STATES = 26  # a prediction's peak memory, in tensors the size of its hidden states


@dataclass(frozen=True, eq=False)
class ControlInput:
    checkpoint: Checkpoint
    video: Tensor  # (1, 3, T, H, W)
    weight: float


@contextmanager
def denoiser(
    backbone: Backbone,
    conditioning: Conditioning,
    signal: ControlInput | None,
    guidance: float,
    timesteps: Tensor,
    runtime: Runtime,
) -> Iterator[Denoiser]:
    """Keeps the transformer and the ControlNet on the device for one run."""
    models, blocks = [backbone.transformer], backbone.blocks(backbone.transformer.module(runtime))
    network = control = None
    if signal:
        models.append(signal.checkpoint.weights(backbone.dtype, backbone.kernels.float8))
        network = models[1].module(runtime)
        blocks += network.blocks
    work = activation_bytes(backbone, conditioning, len(network.blocks) if network else 0)
    # The kernels come before the runtime, so that its offloading hooks stay outside a compiled block.
    with (
        _explaining_out_of_memory(backbone, conditioning),
        backbone.kernels.applied(blocks),
        runtime.running(*models, work_bytes=work),
    ):
        if network and signal:
            control = Control(network, network.encoder(signal.video.to(runtime.device, backbone.dtype)), signal.weight)
        times = timesteps.to(runtime.device)  # copied once, since each copy waits for the device
        yield partial(_predict, backbone, conditioning, control, guidance, times, runtime)


def _predict(
    backbone: Backbone,
    conditioning: Conditioning,
    control: Control | None,
    guidance: float,
    times: Tensor,
    runtime: Runtime,
    latents: Tensor,
    index: int,
) -> Tensor:
    """Applies classifier-free guidance if the conditioning has a row for a negative prompt."""
    noisy, t = latents.to(backbone.dtype).expand(len(conditioning.text), -1, -1, -1, -1), times[index]
    prediction = predict(backbone, backbone.transformer.module(runtime), noisy, t, conditioning, control).float()
    if len(prediction) == 1:
        return prediction
    negative, positive = prediction.chunk(2)
    return negative + guidance * (positive - negative)


@contextmanager
def _explaining_out_of_memory(backbone: Backbone, conditioning: Conditioning) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        ways = ["Close what else uses the GPU"]
        ways += [] if backbone.spec.fixed else ["choose a smaller size or fewer frames"]
        ways += ["set guidance to 1, which halves the need"] if len(conditioning.text) > 1 else []
        raise KineMaskError(f"Sampling ran out of GPU memory. {', or '.join(ways)}.") from None


def activation_bytes(backbone: Backbone, conditioning: Conditioning, residuals: int) -> int:
    """An estimate of a prediction's activations. `python -m benchmarks.work` compares it with their count."""
    tokens = len(conditioning.text) * conditioning.picture[0, 0].numel() // 4  # a token is 2x2 latents
    return (LIVE_STATES + residuals) * tokens * width_of(backbone.config) * backbone.dtype.itemsize
