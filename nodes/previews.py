"""What the editor shows before a run: the upstream picture, and the mask under an arrow."""

import io
import threading
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from ..kinemask.arrows import Arrow
from ..kinemask.base.types import Size
from ..kinemask.errors import KineMaskError
from ..kinemask.picture import as_seen, is_panorama, open_picture, shrunk, shrunk_size
from ..kinemask.runtime import Runtime
from . import wires

if TYPE_CHECKING:
    from ..kinemask.selection import Segmenter

SHOWN_SIDE = 1280
MASK_SIDE = 768  # the editor stretches it over the picture
KEPT_PICTURES = 4


class NoObjectError(KineMaskError):
    """The arrow starts on nothing that can be pushed."""


@dataclass(frozen=True)
class Decoded:
    size: Size
    jpeg: bytes
    seen: Image.Image  # the picture as SAM2 sees it


class Previews:
    """The pack's one cache outside the graph: a few small pictures, and the SAM2 model that was used last."""

    def __init__(
        self,
        find: Callable[[str], Path],
        load: Callable[[str], Image.Image],
        segmenter: Callable[[str], "Segmenter"],
    ) -> None:
        self._find, self._load, self._segmenter_named = find, load, segmenter
        self._segmenter: Segmenter | None = None
        self._lock = threading.Lock()

    @cached_property
    def _pictures(self) -> MutableMapping[tuple[Path, str], Decoded]:
        from cachetools import LRUCache  # not at the top, since the nodes register even if it is not installed

        return LRUCache(KEPT_PICTURES)

    def picture(self, name: str) -> Decoded:
        path = self._find(name)
        key = path, wires.stamp(path)
        with self._lock:
            if key not in self._pictures:
                self._pictures[key] = self._read(name, path)
            return self._pictures[key]

    def _read(self, name: str, path: Path) -> Decoded:
        with open_picture(path):  # this refuses a film or a huge picture, which the host's loader would decode
            picture = self._load(name)
        return Decoded(
            picture.size, _encoded(shrunk(picture, _side(SHOWN_SIDE, picture)), "JPEG", quality=90), as_seen(picture)
        )

    def mask(self, name: str, model: str, arrow: Arrow) -> bytes:
        """A PNG that is opaque on the object. On the CPU, so that a running job keeps all of its GPU."""
        from ..kinemask.selection import object_mask

        seen = self.picture(name).seen
        self._segmenter = segmenter = self._segmenter_named(model)
        view = segmenter.view(seen, Runtime("cpu"))
        view.offered(arrow)  # first, so that a failure of SAM2's own is not blamed on the arrow
        try:
            mask = object_mask(view, arrow, shrunk_size(seen.size, _side(MASK_SIDE, seen)))
        except KineMaskError as error:
            raise NoObjectError(str(error)) from None
        return _encoded(Image.fromarray(mask), "PNG", transparency=0)

    def forget(self) -> None:
        with self._lock:
            self._pictures.clear()
        self._segmenter = None


def _side(usual: int, picture: Image.Image) -> int:
    return usual * (4 if is_panorama(picture.size) else 1)


def _encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()
