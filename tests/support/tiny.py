"""Tiny random instances of the real model classes, saved as the Hub holds them."""

import io
import json
import string

import sentencepiece
import torch
from diffusers import (
    AutoencoderKLCogVideoX,
    AutoencoderKLWan,
    CogVideoXDDIMScheduler,
    CogVideoXImageToVideoPipeline,
    CogVideoXTransformer3DModel,
    Cosmos2_5_PredictBasePipeline,
    CosmosTransformer3DModel,
    UniPCMultistepScheduler,
    WanImageToVideoPipeline,
    WanTransformer3DModel,
)
from diffusers.pipelines.cosmos.pipeline_cosmos2_5_predict import DEFAULT_NEGATIVE_PROMPT
from transformers import (
    Qwen2_5_VLConfig,
    Qwen2_5_VLForConditionalGeneration,
    Qwen2Tokenizer,
    T5Config,
    T5EncoderModel,
    T5Tokenizer,
    UMT5Config,
    UMT5EncoderModel,
)

from kinemask.backbones import open_backbone
from kinemask.backbones.nano import SCHEDULER
from kinemask.backbones.wan import NEGATIVE_PROMPT
from kinemask.controlnet import ControlNet, save_controlnet

from .stand_ins.cosmos_guardrail import CosmosSafetyChecker

SIZE, FRAMES = (96, 64), 9
PROMPT = "the red tin slides right and hits the blue block"

# CogVideoX-5b-I2V's own settings, but for the sizes. The width and the text fit the golden ControlNets.
TRANSFORMER = {
    "num_attention_heads": 2,
    "attention_head_dim": 16,
    "num_layers": 3,
    "in_channels": 32,
    "time_embed_dim": 16,
    "sample_width": SIZE[0] // 8,
    "sample_height": SIZE[1] // 8,
    "sample_frames": FRAMES,
    "use_rotary_positional_embeddings": True,
    "use_learned_positional_embeddings": True,
}
TRUE_SIZE = {
    "num_attention_heads": 48,
    "attention_head_dim": 64,
    "num_layers": 42,
    "time_embed_dim": 512,
    "sample_width": 90,
    "sample_height": 60,
    "sample_frames": 49,
}
WAN = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 3, "ffn_dim": 32, "text_dim": 32}
WAN |= {"in_channels": 48, "out_channels": 48}
COSMOS = {
    "num_attention_heads": 2,
    "attention_head_dim": 16,
    "num_layers": 3,
    "in_channels": 17,
    "text_embed_dim": 16,
    "adaln_lora_dim": 8,
    "rope_scale": (1.0, 3.0, 3.0),
    "extra_pos_embed_type": None,
    "use_crossattn_projection": True,
    "crossattn_proj_in_channels": 32,
    "encoder_hidden_states_channels": 16,
}
TRUE_SIZES = {
    "cogvideox": TRUE_SIZE,
    "wan": {"num_attention_heads": 24, "attention_head_dim": 128, "num_layers": 30, "ffn_dim": 14336, "text_dim": 4096},
    "cosmos": {"num_attention_heads": 16, "attention_head_dim": 128, "num_layers": 28, "adaln_lora_dim": 256}
    | {"text_embed_dim": 1024, "encoder_hidden_states_channels": 1024, "crossattn_proj_in_channels": 100352},
}
TRUE_VAES = {
    "cogvideox": {"block_out_channels": (128, 256, 256, 512), "layers_per_block": 3, "norm_num_groups": 32},
    "wan": {"base_dim": 160, "decoder_base_dim": 256, "num_res_blocks": 2},
    "cosmos": {"base_dim": 96, "num_res_blocks": 2},
}
T5 = {"feed_forward_proj": "gated-gelu", "vocab_size": 200, "d_kv": 4, "d_ff": 8, "num_heads": 2}
FLOW = {"prediction_type": "flow_prediction", "use_flow_sigmas": True}


def save_backbone(folder, scheduler=CogVideoXDDIMScheduler, vae=(), text=(), **transformer):
    torch.manual_seed(0)
    vocabulary = spiece_model()
    _save_tokenizer(folder / "tokenizer", vocabulary)
    shape = {"block_out_channels": (8,) * 4, "layers_per_block": 1, "norm_num_groups": 2, "scaling_factor": 0.7}
    words = T5 | {"d_model": 4096, "num_layers": 1}
    CogVideoXImageToVideoPipeline(
        tokenizer=T5Tokenizer.from_pretrained(folder / "tokenizer"),
        text_encoder=T5EncoderModel(T5Config(**words | dict(text))),
        vae=AutoencoderKLCogVideoX(**shape | dict(vae)),
        transformer=CogVideoXTransformer3DModel(**TRANSFORMER | transformer),
        scheduler=scheduler(**SCHEDULER),
    ).save_pretrained(folder, max_shard_size="5GB" if text else "2MB")
    (folder / "tokenizer" / "tokenizer.json").unlink()  # the real one ships a SentencePiece model alone
    _save_tokenizer(folder / "tokenizer", vocabulary)
    return _untied(folder)


def save_wan(folder, vae=(), text=(), **transformer):
    torch.manual_seed(0)
    _save_tokenizer(folder / "tokenizer", spiece_model(NEGATIVE_PROMPT))
    shape = {"base_dim": 4, "num_res_blocks": 1, "z_dim": 48, "in_channels": 12, "out_channels": 12, "patch_size": 2}
    words = T5 | {"d_model": 32, "num_layers": 2}
    WanImageToVideoPipeline(
        tokenizer=T5Tokenizer.from_pretrained(folder / "tokenizer"),
        text_encoder=UMT5EncoderModel(UMT5Config(**words | dict(text))),
        vae=AutoencoderKLWan(**shape | dict(vae), is_residual=True, scale_factor_spatial=16, **_statistics(48)),
        transformer=WanTransformer3DModel(**WAN | transformer),
        scheduler=UniPCMultistepScheduler(**FLOW, flow_shift=5.0),
        expand_timesteps=True,
    ).save_pretrained(folder)
    return _untied(folder)


def _untied(folder):
    """The real encoders' configs say so, though their files hold the shared embedding once."""
    file = folder / "text_encoder" / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"tie_word_embeddings": False}))
    return folder


def save_cosmos(folder, vae=(), text=(), **transformer):
    torch.manual_seed(0)
    tokenizer = Qwen2Tokenizer().train_new_from_iterator([[PROMPT, DEFAULT_NEGATIVE_PROMPT]], 500, show_progress=False)
    tokenizer.chat_template = "{% for each in messages %}{{ each.role }}: {{ each.content[0].text }}\n{% endfor %}"
    words = {"vocab_size": 512, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    words |= {"num_attention_heads": 2, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 0}
    words |= {"rope_theta": 1e6, "rms_norm_eps": 1e-6}
    words |= {"rope_scaling": {"rope_type": "default", "mrope_section": [1, 1, 2]}} | dict(text)
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 16}
    Cosmos2_5_PredictBasePipeline(
        tokenizer=tokenizer,
        text_encoder=Qwen2_5_VLForConditionalGeneration(Qwen2_5_VLConfig(text_config=words, vision_config=vision)),
        vae=AutoencoderKLWan(**{"base_dim": 4, "num_res_blocks": 1} | dict(vae), **_statistics(16)),
        transformer=CosmosTransformer3DModel(**COSMOS | transformer),
        scheduler=UniPCMultistepScheduler(**FLOW, use_karras_sigmas=True, sigma_max=200.0, sigma_min=0.01),
        safety_checker=CosmosSafetyChecker(),
    ).save_pretrained(folder)
    return folder


def _statistics(channels):
    return {"latents_mean": (torch.randn(channels) / 4).tolist(), "latents_std": (torch.rand(channels) + 0.5).tolist()}


SAVERS = {"cogvideox": save_backbone, "wan": save_wan, "cosmos": save_cosmos}


def stock_pipeline(family, folder, dtype=torch.float32, **parts):
    if family == "cosmos":
        parts["safety_checker"] = CosmosSafetyChecker()
        return Cosmos2_5_PredictBasePipeline.from_pretrained(folder, dtype=dtype, **parts)
    stock = {"cogvideox": CogVideoXImageToVideoPipeline, "wan": WanImageToVideoPipeline}[family]
    return stock.from_pretrained(folder, dtype=dtype, **parts)


def conditioning(backbone, picture, frames, generator, runtime):
    text = backbone.text.embed([PROMPT], runtime)
    return backbone.conditioning(backbone.codec.encode_picture(picture, generator, runtime), text, frames)


def spiece_model(*more):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([PROMPT, string.ascii_letters + ".,'", *more]),
        character_coverage=1.0,
        model_writer=model,
        model_type="unigram",
        user_defined_symbols=[f"\u2581{word}" for word in dict.fromkeys(PROMPT.split())],
        vocab_size=190,
        hard_vocab_limit=False,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    return model.getvalue()


def _save_tokenizer(folder, vocabulary):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "spiece.model").write_bytes(vocabulary)
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "T5Tokenizer", "model_max_length": 226})
    )


def save_tiny_controlnet(path, backbone_folder, trained=True, name="tiny CogVideoX"):
    torch.manual_seed(1)
    network = ControlNet.from_backbone(open_backbone(backbone_folder), layers=2)
    if trained:
        for parameter in network.projections.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
    save_controlnet(network, path, backbone=name, stage=2)
    return path
