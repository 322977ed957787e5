"""Tiny random instances of core's own classes, which its stock loaders read. Only the text encoders are stand-ins."""

import json
import zlib
from pathlib import Path

import comfy.sd
import folder_paths
import torch
from comfy import ops
from comfy.ldm.wan import vae as vae2_1
from comfy.ldm.wan import vae2_2
from comfy.ldm.wan.model import VaceWanModel, WanModel
from safetensors.torch import save_file

MODELS = Path(folder_paths.models_dir)
WAN = {"dim": 128, "num_heads": 1, "ffn_dim": 64, "num_layers": 3, "operations": ops.manual_cast}
WAN_VAE = {"dim_mult": [1, 2, 4, 4], "num_res_blocks": 2, "temperal_downsample": [False, True, True]}
TEXT_WIDTHS = {"WAN": 4096, "LTXV": 2 * 32, "MINIMAX": 32}  # the last also serves Hunyuan
TEXT_ENCODERS = "umt5_xxl_fp8_e4m3fn_scaled", "gemma_3_12B_it_fp4_mixed"


def filled(model, prefix=""):
    tensors = {}
    for name, tensor in model.state_dict().items():
        if "statistics" in name or "latents_" in name:
            tensor = torch.full(tensor.shape, float("std" in name))
        elif "inv_freq" in name:
            tensor = torch.rand(tensor.shape)
        elif tensor.is_floating_point() and name in dict(model.named_parameters()):
            scale = tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.1
            tensor = torch.randn(tensor.shape) * scale + (
                name.endswith("gamma") or ("norm" in name and "weight" in name)
            )
        tensors[prefix + name] = tensor.contiguous()
    return tensors


def save(name, tensors, config=None):
    path = MODELS / f"{name}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path, config and {"config": json.dumps(config)})


def save_lora(name, layer, width):
    shapes = {"down": (2, width), "up": (width, 2)}
    save(f"loras/{name}", {f"diffusion_model.{layer}.lora_{k}.weight": torch.randn(v) / 8 for k, v in shapes.items()})


def smaller(module, name, **sizes):
    """For a class whose sizes the stock loader hard-codes."""

    class Smaller(getattr(module, name)):
        def __init__(self, *arguments, **given):
            super().__init__(*arguments, **given | sizes)

    setattr(module, name, Smaller)
    return Smaller


def wan():
    for expert in ("high", "low"):
        save(f"diffusion_models/wan2.2_i2v_{expert}_noise_14B_fp8_scaled", filled(WanModel(in_dim=36, **WAN)))
        save_lora(f"wan2.2_i2v_lightx2v_4steps_lora_v1_{expert}_noise", "blocks.0.self_attn.o", 128)
    save("diffusion_models/wan2.2_ti2v_5B_fp16", filled(WanModel(in_dim=48, out_dim=48, **WAN)))
    save("diffusion_models/wan2.1_i2v", filled(WanModel("i2v", in_dim=36, **WAN)))
    save("diffusion_models/wan2.1_vace_14B_fp16", filled(VaceWanModel(vace_layers=1, vace_in_dim=96, **WAN)))
    save_lora("Wan21_CausVid_14B_T2V_lora_rank32", "blocks.0.self_attn.o", 128)
    save("vae/wan_2.1_vae", filled(smaller(vae2_1, "WanVAE", dim=4)(z_dim=16, **WAN_VAE)))
    save("vae/wan2.2_vae", filled(smaller(vae2_2, "WanVAE", dim=4, dec_dim=8)(z_dim=48, **WAN_VAE)))


def ltx():
    from comfy.ldm.lightricks import av_model, latent_upsampler
    from comfy.ldm.lightricks.vae import audio_vae, causal_audio_autoencoder, causal_video_autoencoder
    from comfy.ldm.lightricks.vocoders import vocoder

    heads = {"num_attention_heads": 2, "attention_head_dim": 16, "cross_attention_dim": 32}
    transformer = heads | {f"audio_{key}": value for key, value in heads.items()}
    transformer |= {"caption_channels": 32, "num_layers": 2, "use_middle_indices_grid": True, "rope_type": "split"}
    smaller(av_model, "Embeddings1DConnector", num_attention_heads=2, attention_head_dim=16)
    video = causal_video_autoencoder.VideoVAE.get_default_config(None, 2)
    video |= {"encoder_base_channels": 4, "decoder_base_channels": 4, "timestep_conditioning": False}
    for _, block in (*video["encoder_blocks"], *video["decoder_blocks"]):
        block |= {"num_layers": 1} if "num_layers" in block else {}
    audio = causal_audio_autoencoder.CausalAudioAutoencoder.get_default_config(None)
    audio["model"]["params"]["ddconfig"] |= {"ch": 8, "num_res_blocks": 1}
    sound = vocoder.Vocoder.get_default_config(None) | {"upsample_initial_channel": 64}
    config = {"transformer": transformer, "vae": video, "audio_vae": audio, "vocoder": sound}
    both = audio_vae.AudioVAE({"config": config})
    tensors = filled(av_model.LTXAVModel(**transformer, operations=ops.manual_cast), "model.diffusion_model.")
    tensors |= filled(causal_video_autoencoder.VideoVAE(config=video), "vae.")
    tensors |= filled(both.autoencoder, "audio_vae.") | filled(both.vocoder, "vocoder.")
    save("checkpoints/ltx-2.3-22b-dev-fp8", tensors, config)
    save_lora("ltx_2.3_22b_distilled_1.1_lora_dynamic_fro09_avg_rank_111_bf16", "transformer_blocks.0.attn1.to_v", 32)
    shape = {"in_channels": 128, "mid_channels": 32, "num_blocks_per_stage": 1, "dims": 3}
    upsampler = latent_upsampler.LatentUpsampler.from_config(shape, ops.manual_cast)
    save("latent_upscale_models/ltx-2.3-spatial-upscaler-x2-1.1", filled(upsampler), shape)


def hunyuan():
    from comfy.ldm.hunyuan_video import model, vae_refiner

    shape = {"in_channels": 65, "out_channels": 32, "context_in_dim": 32, "hidden_size": 128, "num_heads": 1}
    shape |= {"depth": 1, "depth_single_blocks": 0, "mlp_ratio": 4.0, "axes_dim": [16, 56, 56], "theta": 256}
    shape |= {"patch_size": [1, 1, 1], "vec_in_dim": None, "vision_in_dim": 1152}
    shape |= dict.fromkeys(("qkv_bias", "use_cond_type_embedding", "meanflow_sum"), True)
    shape |= dict.fromkeys(("guidance_embed", "byt5", "meanflow"), False)
    save("diffusion_models/hunyuan_1.5", filled(model.HunyuanVideo(**shape, operations=ops.manual_cast)))
    config = {"in_channels": 3, "out_channels": 3, "z_channels": 32, "ffactor_spatial": 16, "ffactor_temporal": 4}
    sizes = {"block_out_channels": [8, 16, 32, 64, 64], "num_res_blocks": 1}
    parts = (
        filled(smaller(vae_refiner, part, **sizes)(**config), f"{part.lower()}.") for part in ("Encoder", "Decoder")
    )
    save("vae/hunyuan_1.5", next(parts) | next(parts))


def minimax():
    from comfy.ldm.minimax import model, vae

    shape = {"hidden_size": 32, "num_layers": 2, "token_refiner_num_layers": 1, "num_attention_heads": 1}
    shape |= {"ffn_hidden_size": 32, "text_dim": 32, "time_embed_hidden_size": 32, "time_embed_dim": 32}
    save("diffusion_models/minimax_h3", filled(model.MiniMaxH3Model(**shape, operations=ops.manual_cast)))
    smaller(vae, "ViT3DDecoder", num_layers=1, heads=1)
    save(
        "vae/minimax_h3",
        filled(smaller(vae, "MiniMaxH3VideoVAE", ch=32, ch_mult=(1, 1, 1, 1, 1, 2), num_res_blocks=1)()),
    )


class Text:
    """Random embeddings that depend on the text alone."""

    def __init__(self, *_, clip_type, **__):
        self.width = TEXT_WIDTHS[clip_type.name]

    def tokenize(self, text, **_):
        return text

    def encode_from_tokens_scheduled(self, text):
        generator = torch.Generator().manual_seed(zlib.crc32(text.encode()))
        return [[torch.randn(1, 8, self.width, generator=generator), {"pooled_output": None}]]


def install():
    torch.manual_seed(0)
    comfy.sd.load_clip = Text
    for name in TEXT_ENCODERS:
        save(f"text_encoders/{name}", {})
    wan()
    if (Path(ops.__file__).parent / "ldm" / "minimax").is_dir():  # an older host has none of these
        for family in (ltx, hunyuan, minimax):
            family()
