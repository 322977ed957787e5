"""The interface of NVIDIA's package, whose models are gated. It records its calls, and marks the videos it sees."""

import json
import os
from pathlib import Path

import torch

LOG = "GUARDRAIL_LOG"
BLOCKED_WORD = "forbidden"
MARK = 16  # the side of a white square in the corner, in place of a blurred face


def calls(log):
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def _record(*call):
    if LOG in os.environ:
        with Path(os.environ[LOG]).open("a") as log:
            print(json.dumps(call), file=log)


class CosmosSafetyChecker(torch.nn.Module):
    device, dtype = torch.device("cpu"), torch.float32

    def to(self, device=None, dtype=None):
        """As the real one does, it returns nothing."""

    def check_text_safety(self, prompt):
        _record("text", prompt)
        return BLOCKED_WORD not in prompt

    def check_video_safety(self, frames):
        _record("video", str(frames.dtype), *frames.shape)
        frames = frames.copy()
        frames[:, :MARK, :MARK] = 255
        return frames
