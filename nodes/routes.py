"""The editor's two routes. Their work runs off the server's event loop, one request at a time."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from ..kinemask.arrows import Arrow, parse_arrows
from ..kinemask.errors import KineMaskError
from .previews import NoObjectError, Previews

WAITING_REQUESTS = 16
REQUEST_BYTES = 8192


class _Worker:
    """One worker with a short queue."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(1, "kinemask")
        self._waiting = 0

    async def run[T](self, work: Callable[[], T]) -> T:
        if self._waiting >= WAITING_REQUESTS:
            raise web.HTTPTooManyRequests(text="Too many previews are waiting. Try again in a moment.")
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self.pool.submit(work))
        except NoObjectError as error:
            raise web.HTTPUnprocessableEntity(text=str(error)) from None
        except KineMaskError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        finally:
            self._waiting -= 1


def add_routes(app: web.Application, routes: web.RouteTableDef, previews: Previews) -> None:
    pictures, masks = _Worker(), _Worker()  # two workers, so that a picture never waits for SAM2

    @routes.get("/kinemask/picture")
    async def picture(request: web.Request) -> web.Response:
        shown = await pictures.run(lambda: previews.picture(request.query.get("image", "")))
        headers = {"X-Picture-Size": f"{shown.size[0]}x{shown.size[1]}", "Cache-Control": "no-store"}
        return web.Response(body=shown.jpeg, content_type="image/jpeg", headers=headers)

    @routes.post("/kinemask/mask")
    async def mask(request: web.Request) -> web.Response:
        body = await request.clone(client_max_size=REQUEST_BYTES).read()
        image, model = request.query.get("image", ""), request.query.get("model", "")
        png = await masks.run(lambda: previews.mask(image, model, _one_arrow(body)))
        return web.Response(body=png, content_type="image/png")

    async def after_unloading(request: web.Request, _response: web.StreamResponse) -> None:
        if request.method == "POST" and request.path in ("/free", "/api/free"):
            for worker in (pictures, masks):  # queued after any running request, which would refill the cache
                # It must not collect garbage: in this thread, that can kill the host's worker as it unloads models.
                worker.pool.submit(previews.forget)

    app.on_response_prepare.append(after_unloading)


def _one_arrow(body: bytes) -> Arrow:
    arrows = parse_arrows(body.decode(errors="replace"))
    if len(arrows) != 1:
        raise KineMaskError(f"A preview takes one arrow, not {len(arrows)}.")
    return arrows[0]
