"""Tiny random instances of the real model classes, saved as the Hub holds them."""

import io
import json
import string

import sentencepiece
import torch
from diffusers import (
    AutoencoderKLCogVideoX,
    CogVideoXDDIMScheduler,
    CogVideoXImageToVideoPipeline,
    CogVideoXTransformer3DModel,
)
from transformers import T5Config, T5EncoderModel, T5Tokenizer

from kinemask.backbones import open_backbone
from kinemask.backbones.nano import SCHEDULER
from kinemask.controlnet import ControlNet, save_controlnet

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


def save_backbone(folder, scheduler=CogVideoXDDIMScheduler, **transformer):
    torch.manual_seed(0)
    vocabulary = _vocabulary()
    _save_tokenizer(folder / "tokenizer", vocabulary)
    CogVideoXImageToVideoPipeline(
        tokenizer=T5Tokenizer.from_pretrained(folder / "tokenizer"),
        text_encoder=T5EncoderModel(T5Config(vocab_size=200, d_model=4096, d_kv=4, d_ff=8, num_layers=1, num_heads=2)),
        vae=AutoencoderKLCogVideoX(
            block_out_channels=(8,) * 4, layers_per_block=1, norm_num_groups=2, scaling_factor=0.7
        ),
        transformer=CogVideoXTransformer3DModel(**TRANSFORMER | transformer),
        scheduler=scheduler(**SCHEDULER),
    ).save_pretrained(folder, max_shard_size="2MB")
    (folder / "tokenizer" / "tokenizer.json").unlink()  # the real one ships a SentencePiece model alone
    _save_tokenizer(folder / "tokenizer", vocabulary)
    return folder


def _vocabulary():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([PROMPT, string.ascii_letters + ".,'"]),
        model_writer=model,
        model_type="unigram",
        user_defined_symbols=[f"\u2581{word}" for word in dict.fromkeys(PROMPT.split())],
        vocab_size=90,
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


def save_tiny_controlnet(path, backbone_folder, trained=True):
    torch.manual_seed(1)
    network = ControlNet.from_backbone(open_backbone(backbone_folder), layers=2)
    if trained:
        for parameter in network.projections.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
    save_controlnet(network, path, backbone="tiny CogVideoX", stage=2)
    return path
