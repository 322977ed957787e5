"""The editor in headless Chromium, over a real ComfyUI."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from kinemask import examples
from kinemask.arrows import dump_arrows
from kinemask.base import defaults
from tests.support import browser, host
from tests.support.pictures import BLOCK, LABEL, PEG, TIN

from .timing import SIZES, picture, seconds, show

# Timed in the page: from the press to the moment that the editor has no mask left to fetch.
STOPWATCH = """() => { window.lap = new Promise((resolve) => addEventListener("pointerdown", () => {
    const start = performance.now(), editor = document.querySelector(".kinemask-editor");
    const done = () => editor.ariaBusy === "false" && resolve(performance.now() - start);
    new MutationObserver(done).observe(editor, { attributes: true });
}, { once: true, capture: true })) }"""
FRAME_GAPS = """() => { window.gaps = []; let last;
    const tick = (now) => { last && gaps.push(now - last); last = now;
        gaps.length < 120 && requestAnimationFrame(tick) };
    requestAnimationFrame(tick) }"""


def selecting(canvas: browser.Canvas, place: tuple[int, int]) -> float:
    canvas.page.evaluate(STOPWATCH)
    canvas.click(place)
    return float(canvas.page.evaluate("() => lap")) / 1000


def dragging(canvas: browser.Canvas) -> list[float]:
    """The gaps between frames while an arrow's head is swung about."""
    canvas.page.locator(".kinemask-handle.head").first.hover()
    canvas.page.mouse.down()
    canvas.page.evaluate(FRAME_GAPS)
    canvas.page.mouse.move(*canvas.on_screen((300, 450)), steps=120)
    canvas.page.mouse.up()
    return list(canvas.page.evaluate("() => gaps"))


def meanwhile(client: host.Client) -> None:
    picture((720, 480), 7).save(client.base / "input" / "other.png")
    query = {"image": "other.png", "model": defaults.SAM2_MODELS[0]}
    with ThreadPoolExecutor() as pool:
        job, waits = pool.submit(client.request, "/kinemask/mask", dump_arrows([examples.ARROW]).encode(), **query), []
        while not job.done():
            waits.append(seconds(partial(client.request, "/prompt")))
            time.sleep(0.02)
    show("Slowest other request while SAM2 embeds", max(waits))


def main(base: Path) -> None:
    with host.real_host(base) as client, browser.frontend(client) as canvas:
        canvas.open()  # loads SAM2
        for variant, (name, size) in enumerate(SIZES.items(), 1):
            picture(size, variant).save(base / "input" / f"{name}.jpg", quality=92)
            canvas.open(arrows=[])
            canvas.set(1, "image", f"{name}.jpg")
            show(f"{name}: the picture shows (with 0.35 s of polling)", seconds(canvas.settle))
            first = selecting(canvas, LABEL)
            again = statistics.median(selecting(canvas, place) for place in (TIN, PEG, BLOCK))
            show(f"{name}: first mask", first)
            show(f"{name}: next mask / first", again / first, "x", "< 0.1")
            canvas.mask_requests.clear()
            gaps = dragging(canvas)
            show(f"{name}: SAM2 requests while re-aiming the head", len(canvas.mask_requests), "", "0")
            show(f"{name}: frames a second while dragging", 1000 / statistics.mean(gaps), "fps")
        meanwhile(client)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
