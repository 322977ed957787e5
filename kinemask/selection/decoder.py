"""SAM2's mask decoder, rearranged for many prompts on one picture. Its masks are those of transformers' own.

A prompt has about eight tokens and a picture thousands of cells. So each attention's projections are multiplied into
the tokens, and never into the cells. The cells keep their channels last throughout, which spares every copy.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

if TYPE_CHECKING:
    from transformers import Sam2Model

IOU_TOKEN, FIRST_MASK_TOKEN = 1, 2  # their places among the decoder's own tokens


class Decoder:
    @torch.inference_mode()
    def __init__(self, model: "Sam2Model", fine: Tensor, middle: Tensor, coarse: Tensor, positions: Tensor) -> None:
        """Each map is (1, C, H, W). `middle` has twice the side of `coarse` and `positions`, and `fine` four times."""
        self._model: Any = model
        transformer: Any = model.mask_decoder.transformer
        self._side, places = coarse.shape[-1], positions[0].flatten(1).T
        self._cells = coarse[0].flatten(1).T.contiguous() + model.prompt_encoder.no_mask_embed.weight
        self._middle, self._fine = _by_cell(middle, 1), _by_cell(fine, 2)
        projections = [transformer.final_attn_token_to_image.k_proj]
        for layer in transformer.layers:
            projections += [layer.cross_attn_token_to_image.k_proj, layer.cross_attn_image_to_token.q_proj]
        self._places = {projection: projection(places).T.contiguous() for projection in projections}

    @torch.inference_mode()
    def __call__(self, points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """From (K, 2) points in SAM2's pixels and their labels: three masks' logits, and the confidence in each."""
        decoder = self._model.mask_decoder
        prompt = self._model.prompt_encoder(points[None, None], labels[None, None], None, None)[0][0, 0]
        start = torch.cat(
            [decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight, prompt]
        )
        tokens, cells = start, self._cells
        for layer in decoder.transformer.layers:
            tokens = layer.layer_norm1(_among_tokens(layer, tokens, start))
            tokens = layer.layer_norm2(tokens + self._read(layer.cross_attn_token_to_image, tokens + start, cells))
            tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
            cells = layer.layer_norm4(self._written(layer.cross_attn_image_to_token, tokens + start, tokens, cells))
        tokens = tokens + self._read(decoder.transformer.final_attn_token_to_image, tokens + start, cells)
        tokens = decoder.transformer.layer_norm_final_attn(tokens)
        # The first mask is SAM2's single answer, and the other three are its alternatives.
        kernels = [mlp(tokens[FIRST_MASK_TOKEN + n]) for n, mlp in enumerate(decoder.output_hypernetworks_mlps) if n]
        return self._masks(cells, torch.stack(kernels)), decoder.iou_prediction_head(tokens[IOU_TOKEN])[1:]

    def _scores(self, attention: Any, tokens: Tensor, projection: Any, cells: Tensor) -> Tensor:
        """(heads, T, N): between projected tokens and the cells with their positions under `projection`."""
        tokens = _heads(tokens, attention) * attention.scaling
        heads, count, width = tokens.shape
        scores = tokens @ self._places[projection].view(heads, width, -1)
        scores.view(heads * count, -1).addmm_(
            (tokens @ projection.weight.view(heads, width, -1)).flatten(0, 1), cells.T
        )
        return scores

    def _read(self, attention: Any, queries: Tensor, cells: Tensor) -> Tensor:
        """What the tokens take from the cells."""
        seen = self._scores(attention, attention.q_proj(queries), attention.k_proj, cells).softmax(-1) @ cells
        values = seen @ attention.v_proj.weight.unflatten(0, (len(seen), -1)).mT
        return attention.o_proj(values.transpose(0, 1).flatten(1) + attention.v_proj.bias)

    def _written(self, attention: Any, keys: Tensor, values: Tensor, cells: Tensor) -> Tensor:
        """The cells, with what they take from the tokens."""
        weights = self._scores(attention, attention.k_proj(keys), attention.q_proj, cells).softmax(1)
        out = attention.o_proj.weight.T.unflatten(0, (len(weights), -1))
        # Each head's weights add up to 1, so the bias can be shared out among the heads.
        outputs = _heads(attention.v_proj(values), attention) @ out + attention.o_proj.bias / len(weights)
        return torch.addmm(cells, weights.flatten(0, 1).T, outputs.flatten(0, 1))

    def _masks(self, cells: Tensor, kernels: Tensor) -> Tensor:
        decoder = self._model.mask_decoder
        norm, middle = decoder.upscale_layer_norm, _doubled(cells, decoder.upscale_conv1, self._middle)
        middle = functional.gelu(functional.layer_norm(middle, norm.normalized_shape, norm.weight, norm.bias, norm.eps))
        logits = functional.gelu(_doubled(middle, decoder.upscale_conv2, self._fine)) @ kernels.T
        return logits.view(self._side, self._side, 2, 2, 2, 2, -1).permute(6, 0, 2, 4, 1, 3, 5).flatten(4).flatten(1, 3)


def _among_tokens(layer: Any, tokens: Tensor, start: Tensor) -> Tensor:
    keys = tokens if layer.skip_first_layer_pe else tokens + start
    attended: Tensor = layer.self_attn(query=keys[None, None], key=keys[None, None], value=tokens[None, None])[0][0, 0]
    return attended if layer.skip_first_layer_pe else tokens + attended


def _heads(tokens: Tensor, attention: Any) -> Tensor:
    return tokens.unflatten(1, (attention.num_attention_heads, -1)).transpose(0, 1)


def _doubled(cells: Tensor, convolution: Any, skip: Tensor) -> Tensor:
    """A 2x2 transposed convolution plus a skip connection. Each cell's four quarters follow each other."""
    weight = convolution.weight.permute(0, 2, 3, 1).flatten(1)
    return torch.addmm(skip.view(len(cells), -1), cells, weight).view_as(skip).add_(convolution.bias)


def _by_cell(level: Tensor, doublings: int) -> Tensor:
    """(M, C), in the order in which `_doubled` leaves the cells."""
    halves = (-1, *[2] * doublings)
    split = level[0].unflatten(2, halves).unflatten(1, halves)
    order = [axis for step in range(1, doublings + 2) for axis in (step, step + doublings + 1)]
    return split.permute(*order, 0).flatten(0, -2).contiguous()
