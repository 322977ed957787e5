"""Our models in the host's own loader, in each of its VRAM modes."""

import json
import subprocess

import pytest

from ...support import ROOT, host

WEIGHTS, WORK = [11, 1, 10, 1, 11, 10], [1, 14, 6, 20, 1, 6]  # in GB, of two guided runs on a 24 GB card


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    if host.MISSING:
        pytest.skip(host.WHY)
    command = [host.PYTHON, ROOT / "tests" / "support" / "host_card.py", host.COMFYUI]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path_factory.mktemp("card"))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize("mode", ["NO_VRAM", "LOW_VRAM", "NORMAL_VRAM", "HIGH_VRAM", "SHARED"])
def test_each_stage_has_all_of_its_model_on_the_card_and_room_to_work(card, mode):
    own, total, counted = map(list, zip(*card[mode]["stages"], strict=True))
    assert own == counted == WEIGHTS
    assert max(held + work for held, work in zip(total, WORK, strict=True)) <= 24
    assert (card[mode]["capacity"], card[mode]["left"]) == (pytest.approx(23.5, abs=0.3), 0)
