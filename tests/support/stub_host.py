"""Just enough of a server for the official frontend to start, with the pack's real routes. It runs no workflow."""

import asyncio
import shutil
import threading
from contextlib import contextmanager
from importlib.resources import files

from aiohttp import web

from kinemask import examples

from . import ROOT
from .host import Client
from .pack import module, pack
from .servers import free_port

CORE = {
    "LoadImage": ({"image": [[examples.PICTURE.name], {"image_upload": True}]}, ["IMAGE", "MASK"]),
    "SaveVideo": (
        {"video": ["VIDEO"], "filename_prefix": ["STRING", {}], "format": [["auto"]], "codec": [["auto"]]},
        [],
    ),
}
CONSTANT = {
    "users": {"storage": "server", "migrated": True},
    "system_stats": {"system": {"os": "stub", "argv": [], "comfyui_version": "0.30.0"}, "devices": []},
    "extensions": [f"/extensions/pack/{file.name}" for file in (ROOT / pack.WEB_DIRECTORY).glob("*.js")],
    "jobs": {"jobs": [], "pagination": {"offset": 0, "limit": 200, "total": 0, "has_more": False}},
    "prompt": {"exec_info": {"queue_remaining": 0}},
    **{name: [] for name in ("userdata", "embeddings", "experiment/models")},
    **{name: {} for name in ("i18n", "features", "workflow_templates", "global_subgraphs", "node_replacements")},
}


def _object_info():
    nodes = {name: ({"required": inputs}, outputs, outputs) for name, (inputs, outputs) in CORE.items()}
    nodes |= {
        name: (node.INPUT_TYPES(), node.RETURN_TYPES, node.RETURN_NAMES)
        for name, node in pack.NODE_CLASS_MAPPINGS.items()
    }
    common = {"description": "", "category": "stub", "python_module": "nodes", "output_node": False}
    return {
        name: common | {"name": name, "display_name": name, "input": inputs, "output": types, "output_name": names}
        for name, (inputs, types, names) in nodes.items()
    }


def _application(folder):
    app, routes, settings = web.Application(), web.RouteTableDef(), {}
    inside, read = module("nodes.wires").inside, module("kinemask.picture").read_picture
    previews = module("nodes.previews").Previews(
        lambda name: inside(folder, name), lambda name: read(folder / name), module("nodes.models").segmenter
    )
    module("nodes.routes").add_routes(app, routes, previews)
    frontend = files("comfyui_frontend_package") / "static"
    constant = CONSTANT | {"object_info": _object_info(), "settings": settings}

    @routes.post("/settings")
    async def store(request):
        settings.update(await request.json())
        return web.json_response({})

    @routes.get("/view")
    async def view(request):
        return web.FileResponse(inside(folder, request.query["filename"]))

    async def socket(request):
        connection = web.WebSocketResponse()
        await connection.prepare(request)
        async for _ in connection:
            pass
        return connection

    async def other(request):
        name = request.match_info["name"]
        if request.method == "GET" and name not in constant:
            raise web.HTTPNotFound
        return web.json_response(constant.get(name, {}))

    async def index(_):
        return web.FileResponse(frontend / "index.html")

    for route in routes:
        for prefix in ("", "/api"):
            app.router.add_route(route.method, prefix + route.path, route.handler)
    app.router.add_route("*", "/api/{name:.*}", other)
    app.add_routes([web.get("/ws", socket), web.get("/", index)])
    app.add_routes([web.static("/extensions/pack", ROOT / pack.WEB_DIRECTORY), web.static("/", frontend)])
    return app


@contextmanager
def stub_host(base):
    (base / "input").mkdir(exist_ok=True)
    for picture in (examples.PICTURE, examples.NANO_PICTURE):
        shutil.copy(picture, base / "input")
    loop, port = asyncio.new_event_loop(), free_port()
    runner = web.AppRunner(_application(base / "input"), shutdown_timeout=1)
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def call(coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    call(runner.setup())
    call(web.TCPSite(runner, "127.0.0.1", port).start())
    try:
        yield Client(f"http://127.0.0.1:{port}", base)
    finally:
        call(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
