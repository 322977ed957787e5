"""The content checks that a model's licence requires."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import KineMaskError, first_line, how_to_install
from ..runtime import Runtime
from ..runtime.memory import if_it_fits
from ..runtime.state_dicts import BUILD_LOCK

GUARDRAIL_BYTES = 10 * 2**30  # an estimate for Cosmos's: a 3-billion-parameter text classifier, and a face detector


class Guardrail:
    """The default checks nothing."""

    allows_previews = True

    def screen_prompt(self, prompt: str, runtime: Runtime) -> None:
        """Raises if the model's licence forbids this prompt."""

    def screen_video(self, frames: NDArray[np.float32], runtime: Runtime) -> NDArray[Any]:
        """Takes (T, H, W, 3) frames from 0 to 1, and returns them as the model's licence lets them be shown."""
        return frames


class CosmosGuardrail(Guardrail):
    """NVIDIA's checker. A runtime cannot manage its models, which are not submodules, so it is moved for each check."""

    allows_previews = False  # a preview would show what the checker has not yet seen

    def __init__(self) -> None:
        try:
            from cosmos_guardrail import CosmosSafetyChecker
        except Exception as error:  # a broken install raises anything
            raise KineMaskError(
                f"Cosmos's licence requires its guardrail, which is missing or broken ({first_line(error)}). "
                + how_to_install("cosmos-guardrail")
            ) from error
        self._class = CosmosSafetyChecker
        self._checker: Any = None

    def screen_prompt(self, prompt: str, runtime: Runtime) -> None:
        if not self._run(lambda checker: checker.check_text_safety(prompt), runtime):
            raise KineMaskError("Cosmos's guardrail, which its licence requires, refused the prompt. Reword it.")

    def screen_video(self, frames: NDArray[np.float32], runtime: Runtime) -> NDArray[Any]:
        video = np.stack([np.rint(each * 255).astype(np.uint8) for each in frames])
        screened = self._run(lambda checker: checker.check_video_safety(video), runtime)
        if screened is None:
            raise KineMaskError("Cosmos's guardrail, which its licence requires, refused the video.")
        return np.asarray(screened)  # with faces blurred

    def _load(self) -> Any:
        try:
            with BUILD_LOCK:
                return self._class()
        except Exception as error:
            raise KineMaskError(
                f"Cannot load Cosmos's guardrail ({first_line(error)}). Its models are gated: accept the terms of "
                "nvidia/Cosmos-1.0-Guardrail and nvidia/Cosmos-Guardrail1 on huggingface.co, then set HF_TOKEN."
            ) from error

    def _run[T](self, check: Callable[[Any], T], runtime: Runtime) -> T:
        """Runs on the device if the whole checker fits there, and otherwise on the CPU."""
        runtime.report("Running the guardrail", 0, 1)
        self._checker = self._checker or runtime.wait_for(self._load)
        verdicts = None if runtime.excess(GUARDRAIL_BYTES) else if_it_fits(lambda: [self._on_device(check, runtime)])
        [verdict] = verdicts or [check(self._checker)]
        runtime.report("Running the guardrail", 1, 1)
        return verdict

    def _on_device[T](self, check: Callable[[Any], T], runtime: Runtime) -> T:
        runtime.make_room(GUARDRAIL_BYTES)
        try:
            self._checker.to(runtime.device)
            return check(self._checker)
        finally:
            self._checker.to("cpu")
