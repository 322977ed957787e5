"""Nano recast as a flow model, so that what it has learned can be sampled as Wan is."""

import torch
from diffusers import UniPCMultistepScheduler

from kinemask.backbones import open_backbone
from kinemask.backbones.flow import FlowSolver


def flow_nano(shift=5.0, **scheduler):
    """A flow's latents are a diffusion model's of the same noise level, scaled. The solver is Wan's UniPC."""
    nano = open_backbone("nano", "float32")
    levels, predict, last = nano.schedule.solver(1000, None, None).levels[:-1].flip(0), nano.inputs, {}

    def solver(steps, conditioning, *_):
        stock = UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=shift, **scheduler
        )
        stock.set_timesteps(steps)
        return FlowSolver(stock, stock.sigmas[:-1], conditioning)

    def inputs(noisy, level, conditioning):
        last.update(noisy=noisy, level=level, norm=torch.hypot(level, 1 - level))
        return predict(noisy / last["norm"], (levels - level.cpu()).abs().argmin(), conditioning)

    def output(v):
        noisy, level, norm = last.values()
        clean = ((1 - level) * noisy / norm - level * v.transpose(1, 2)) / norm
        return (noisy - clean) / level

    nano.schedule.solver, nano.inputs, nano.output = solver, inputs, output
    nano.schedule.flow = True
    return nano
