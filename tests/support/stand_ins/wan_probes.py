"""Nodes for a real host, to stand before and after core's Wan nodes in place of the large models."""

import torch


class Models:
    """A blank prompt, and the host's own Wan 2.1 VAE, tiny and random."""

    FUNCTION, RETURN_TYPES = "run", ("CONDITIONING", "VAE")

    @classmethod
    def INPUT_TYPES(cls):
        return {}

    def run(self):
        from comfy.ldm.wan.vae import WanVAE
        from comfy.sd import VAE

        torch.manual_seed(0)
        tensors = WanVAE(dim=4, z_dim=16, temperal_downsample=[False, True, True]).state_dict()
        tensors = {key: torch.randn_like(tensor) / tensor[0].numel() ** 0.5 for key, tensor in tensors.items()}
        return [[torch.zeros(1, 1, 8), {}]], VAE(tensors, dtype=torch.float32)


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
