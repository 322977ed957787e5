"""What the running graph says about a node's neighbours. A MODEL patch cannot see past its own sampler otherwise."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..kinemask.base.types import Size
from .wires import LEVEL_INPUTS

GUIDE = "KineMaskGuide"
PICTURE_INPUTS = ("start_image", "first_frame")  # of core's image-to-video nodes; LTX's are called `image`


@dataclass(frozen=True)
class GraphNode:
    """A node in a graph of the API's form. With an empty graph, every check passes."""

    nodes: dict[str, Any]
    node: str

    def has_typed(self, name: str) -> bool:
        """Whether this text input comes from what the user typed, and so costs nothing to fetch."""
        link = self._inputs(self.node).get(name)
        if (source := self._source(link)) and self._class(source) == "KineMaskEventPrompt":
            link = self._inputs(source).get("text")
        return bool(str(self._typed(link) or "").strip())

    def whole_steps(self) -> int | None:
        """The step count of this sampler's whole schedule, if it is typed on it or on what makes its sigmas."""
        inputs = self._inputs(self.node)
        for each in (inputs, *map(self._inputs, self._behind(inputs.get("sigmas"), through=("sigmas",)))):
            if isinstance(steps := self._typed(each.get("steps")), int):
                return steps
            if isinstance(sigmas := self._typed(each.get("sigmas")), str):
                return len(re.findall(r"[\d.]+", sigmas)) - 1
        return None

    def lacks_earlier(self, patch: str) -> bool:
        """Whether this sampler's latent comes from no sampler whose model has a node of this class."""
        link = self._inputs(self.node).get("latent_image")
        return link is not None and patch not in map(self._class, self._behind(link))

    def changes_model(self) -> bool:
        """Whether this sampler's model comes from another loader than the first sampler's does."""
        earlier = self._samplers(self._behind(self._inputs(self.node).get("latent_image")))
        firsts = [node for node in earlier if not self._samplers(self._behind(self._inputs(node)["latent_image"]))]
        return bool(firsts) and self._loader(self.node) not in map(self._loader, firsts)

    def next_guide_differs(self) -> bool:
        """Whether a sampler that takes over from this one has no Guide, or one with other typed levels."""
        own = self._levels(self.node) or []
        for node, behind in self._continuations().items():
            if self._samplers(behind)[:1] == [self.node]:
                if (levels := self._levels(node)) is None:
                    return True
                if any(
                    None not in (ours, theirs) and ours != theirs for ours, theirs in zip(own, levels, strict=False)
                ):
                    return True
        return False

    def later_guides(self) -> str:
        """The levels of each sampler that adds no noise to a latent which this Guide has steered."""
        return repr([self._levels(node) for node, behind in self._continuations().items() if self.node in behind])

    def starts_from_another_crop(self, size: Size) -> bool:
        """Whether the core node that makes this node's latent has a start image that the pack did not crop."""
        pictures = [
            link
            for node in self._behind(self._inputs(self.node).get("latent"))
            for name, link in self._inputs(node).items()
            if name in PICTURE_INPUTS or (name == "image" and self._class(node).startswith("LTXVImgToVideo"))
        ]
        return any(not any(self._crops(node, size) for node in self._behind(link)) for link in pictures)

    def _crops(self, node: str, size: Size) -> bool:
        if self._class(node) != "KineMaskVelocityMask":
            return self._class(node) == "KineMaskDraft"
        width, height = (self._typed(self._inputs(node).get(side, 0)) for side in ("width", "height"))
        return (
            width is None
            or height is None
            or (width > 0 and abs(width * size[1] - height * size[0]) <= 0.01 * width * size[1])
        )

    def _models(self, sampler: str) -> list[str]:
        return self._behind([sampler, 0], through=("model", "guider"))[1:]

    def _loader(self, sampler: str) -> Any:
        return [(self._class(node), self._inputs(node)) for node in self._models(sampler)[-1:]]

    def _levels(self, sampler: str) -> list[float | None] | None:
        """Of its Guide, with None for a level that is computed. None if it has no Guide."""
        inputs = self._inputs(sampler)
        guides = [
            node for node in self._behind(inputs.get("model", inputs.get("guider"))) if self._class(node) == GUIDE
        ]
        if not guides:
            return None
        levels = (self._typed(self._inputs(guides[0]).get(name, -1)) for name in LEVEL_INPUTS)
        return [-1 if level is not None and level < 0 else level for level in levels]

    def _continuations(self) -> dict[str, list[str]]:
        """Each sampler that adds no noise, with the nodes behind its latent."""
        samplers = filter(self._adds_no_noise, self._samplers(self.nodes))
        return {node: self._behind(self._inputs(node)["latent_image"]) for node in samplers}

    def _adds_no_noise(self, sampler: str) -> bool:
        inputs = self._inputs(sampler)
        return inputs.get("add_noise") in ("disable", False) or "DisableNoise" in map(
            self._class, self._behind(inputs.get("noise"))
        )

    def _samplers(self, nodes: Iterable[str]) -> list[str]:
        return [node for node in nodes if "latent_image" in self._inputs(node)]

    def _typed(self, value: Any) -> Any:
        """A widget's value, even from a primitive node. None if another node computes it."""
        if source := self._source(value):
            value = self._inputs(source).get("value") if self._class(source).startswith("Primitive") else None
        return None if isinstance(value, list) else value

    def _inputs(self, node: str) -> dict[str, Any]:
        return dict(self.nodes.get(node, {}).get("inputs", {}))

    def _class(self, node: str) -> str:
        return str(self.nodes[node].get("class_type"))

    def _source(self, value: Any) -> str | None:
        node = value[0] if isinstance(value, list) and len(value) == 2 else None
        return node if isinstance(node, str) and node in self.nodes else None

    def _behind(self, link: Any, through: tuple[str, ...] = ()) -> list[str]:
        """The node that a link comes from and all that feed it, nearest first. `through` names the inputs to follow."""
        found: dict[str, None] = {}
        waiting = [link]
        for value in waiting:
            if (node := self._source(value)) and node not in found:
                found[node] = None
                waiting += [each for name, each in self._inputs(node).items() if not through or name in through]
        return list(found)
