"""What the running graph says about a node's neighbours. A MODEL patch cannot see past its own sampler otherwise."""

from dataclasses import dataclass
from typing import Any

PICTURE_INPUTS = ("start_image", "first_frame")  # of core's image-to-video nodes; LTX's are called `image`


@dataclass(frozen=True)
class Place:
    """A node in a graph of the API's form. An empty one knows nothing, and finds no fault."""

    nodes: dict[str, Any]
    node: str

    def lacks_earlier(self, patch: str) -> bool:
        """Whether this sampler's latent comes from no sampler whose model has a node of this class."""
        link = self._inputs(self.node).get("latent_image")
        return link is not None and patch not in self._classes_behind(link)

    def lacks_later(self, patch: str) -> bool:
        """Whether a sampler that goes on from this one has a model without a node of this class."""
        following = (each for each in map(self._inputs, self.nodes) if each.get("latent_image") == [self.node, 0])
        models = filter(None, (inputs.get("model", inputs.get("guider")) for inputs in following))
        return any(patch not in self._classes_behind(link) for link in models)

    def starts_from_the_uncropped_picture(self) -> bool:
        """Whether the picture under the arrows goes straight to the core node that makes this node's latent."""
        behind = self._behind([self.node, 0])
        pictures = [self._inputs(node).get("image") for node in behind if self._class(node) == "KineMaskArrows"]
        return any(
            link in pictures
            for node in self._behind(self._inputs(self.node).get("latent"))
            for name, link in self._inputs(node).items()
            if name in PICTURE_INPUTS or self._class(node).startswith("LTXV")
        )

    def _inputs(self, node: str) -> dict[str, Any]:
        return dict(self.nodes.get(node, {}).get("inputs", {}))

    def _class(self, node: str) -> str:
        return str(self.nodes[node].get("class_type"))

    def _classes_behind(self, link: Any) -> set[str]:
        return set(map(self._class, self._behind(link)))

    def _behind(self, link: Any) -> set[str]:
        """The node that a link comes from, and all that feed it."""
        found: set[str] = set()
        waiting = [link]
        while waiting:
            value = waiting.pop()
            node = value[0] if isinstance(value, list) and len(value) == 2 else None
            if isinstance(node, str) and node in self.nodes and node not in found:
                found.add(node)
                waiting += self._inputs(node).values()
        return found
