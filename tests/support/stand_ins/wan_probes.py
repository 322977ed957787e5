"""Nodes for a real host, to stand before and after core's Wan nodes in place of the large models."""

import torch


class Models:
    """A blank prompt, and a VAE that only averages."""

    FUNCTION, RETURN_TYPES = "run", ("CONDITIONING", "VAE")

    @classmethod
    def INPUT_TYPES(cls):
        return {}

    def run(self):
        return [[torch.zeros(1, 1, 8), {}]], self

    def encode(self, frames):
        """(T, H, W, 3) to latents of the shape of Wan 2.1's."""
        cells = torch.nn.functional.avg_pool2d(frames[::4].movedim(-1, 0), 8)
        return cells.repeat(6, 1, 1, 1)[None, :16]


class Steered:
    """For each latent frame, how hard each latent is steered: Wan-Move changes latents, and ATI their mask."""

    FUNCTION, RETURN_TYPES, OUTPUT_NODE = "run", (), True

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"positive": ("CONDITIONING",), "plain": ("CONDITIONING",)}}

    def run(self, positive, plain):
        ours, plain = positive[0][1], plain[0][1]
        moved = (ours["concat_latent_image"] != plain["concat_latent_image"]).any(dim=1)[0]
        return {"ui": {"steered": (moved if moved.any() else 1 - ours["concat_mask"][0, 0]).float().tolist()}}


NODE_CLASS_MAPPINGS = {"Models": Models, "Steered": Steered}
