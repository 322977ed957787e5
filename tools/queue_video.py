"""Uploads a picture to a running ComfyUI, pushes an object in it, and downloads the video.

    python tools/queue_video.py photo.jpg 0.2 0.52 0.42 0.52 -o push.mp4

It needs only aiohttp, which ComfyUI's own Python has.
"""

import argparse
import asyncio
import json
import uuid
from pathlib import Path
from typing import Any

import aiohttp

WORKFLOW = Path(__file__).resolve().parents[1] / "workflows" / "api" / "draft.json"
LOAD_IMAGE, ARROWS, SAVE_VIDEO = "1", "2", "6"  # the ids of those nodes in the workflow


async def upload(session: aiohttp.ClientSession, picture: Path) -> str:
    form = aiohttp.FormData()
    form.add_field("image", picture.read_bytes(), filename=picture.name)
    async with session.post("/upload/image", data=form, raise_for_status=True) as response:
        return str((await response.json())["name"])


async def run(session: aiohttp.ClientSession, graph: dict[str, Any]) -> dict[str, str]:
    """Queues the graph, prints its progress, and returns the reference to the saved video."""
    client = uuid.uuid4().hex
    async with session.ws_connect("/ws", params={"clientId": client}) as socket:  # first, so that no event is missed
        async with session.post("/prompt", json={"prompt": graph, "client_id": client}) as response:
            if not response.ok:
                raise SystemExit(await response.text())
        async for message in socket:
            if message.type != aiohttp.WSMsgType.TEXT:  # a preview picture
                continue
            kind, data = message.json()["type"], message.json()["data"]
            if kind == "progress":
                print(f"{graph[data['node']]['class_type']}: {data['value']}/{data['max']}")
            elif kind == "executed" and data["node"] == SAVE_VIDEO:
                return dict(data["output"]["images"][0])
            elif kind in ("execution_error", "execution_interrupted"):
                raise SystemExit(data.get("exception_message", "Cancelled.").strip())
    raise SystemExit("ComfyUI closed the connection.")


async def main(server: str, picture: Path, arrow: list[float], output: Path) -> None:
    graph = json.loads(WORKFLOW.read_text())
    graph[ARROWS]["inputs"]["arrows"] = json.dumps({"version": 1, "arrows": [{"tail": arrow[:2], "head": arrow[2:]}]})
    async with aiohttp.ClientSession(server) as session:
        graph[LOAD_IMAGE]["inputs"]["image"] = await upload(session, picture)
        video = await run(session, graph)
        async with session.get("/view", params=video, raise_for_status=True) as response:
            output.write_bytes(await response.read())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture", type=Path)
    parser.add_argument("arrow", type=float, nargs=4, help="X0 Y0 X1 Y1, from 0 to 1 across the picture")
    parser.add_argument("-o", "--output", type=Path, default="push.mp4")
    parser.add_argument("--server", default="http://127.0.0.1:8188")
    asyncio.run(main(**vars(parser.parse_args())))
