"""Drives the official frontend in headless Chromium."""

import base64
import io
import json
import os
import shutil
import uuid
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from . import ROOT

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
WHY = "NO CHROMIUM, so the editor was NOT tested. Install it, or set CHROMIUM to its path."
READY = "() => window.app?.extensionManager?.workflow.activeWorkflow && LiteGraph.registered_node_types.KineMaskArrows"
ARROWS_NODE = 2  # in every bundled workflow, after Load Image


@contextmanager
def frontend(server, vue=False, theme="dark", **context):
    settings = {"Comfy.TutorialCompleted": True, "Comfy.VueNodes.Enabled": vue, "Comfy.ColorPalette": theme}
    server.request(
        "/api/settings", settings | {"Comfy.Minimap.Visible": False, "Comfy.VersionCompatibility.DisableWarnings": True}
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_context(viewport={"width": 1500, "height": 1100}, has_touch=True, **context).new_page()
        page.set_default_timeout(60_000)
        page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
        canvas = Canvas(page)
        page.goto(server.url)
        page.wait_for_function(READY)
        yield canvas
        browser.close()


class Canvas:
    def __init__(self, page):
        self.page, self.mask_requests, self.errors = page, [], []
        self.size = (720, 480)  # of the picture that places are given in
        page.on("request", lambda request: "/kinemask/mask" in request.url and self.mask_requests.append(request.url))
        page.on("pageerror", lambda error: "/extensions/" in (error.stack or "") and self.errors.append(error))

    def open(self, name="draft", arrows=None, picture=None):
        graph = json.loads((ROOT / "workflows" / f"{name}.json").read_bytes())
        nodes = {node["id"]: node for node in graph["nodes"]}
        if arrows is not None:
            nodes[ARROWS_NODE]["widgets_values"] = [json.dumps({"version": 1, "arrows": arrows})]
        if picture:
            nodes[1]["widgets_values"][0] = picture
        self.page.evaluate("([graph, tab]) => app.loadGraphData(graph, true, true, tab)", [graph, uuid.uuid4().hex[:6]])
        self.settle()

    def settle(self):
        """Until the editor has noticed the graph, and has its picture and masks."""
        self.page.wait_for_timeout(350)
        self.page.wait_for_selector(".kinemask-frame:visible")
        self.page.wait_for_selector('.kinemask-editor[aria-busy="true"]', state="hidden")

    def node(self, script, argument=None, node_id=ARROWS_NODE):
        return self.page.evaluate(f"it => {{ const node = app.graph.getNodeById({node_id}); {script} }}", argument)

    def set(self, node_id, widget, value):
        self.node(
            "const w = node.widgets.find(w => w.name === it[0]); w.value = it[1]; w.callback?.(it[1])",
            [widget, value],
            node_id,
        )

    def zoom(self, scale):
        script = "app.canvas.ds.scale = it; app.canvas.ds.offset = [100 / it - node.pos[0], 190 / it - node.pos[1]];"
        self.node(script + "app.canvas.setDirty(true, true)", scale)
        self.settle()

    def prompt(self):
        return self.page.evaluate("async () => (await app.graphToPrompt()).output")

    def arrows(self, node_id=ARROWS_NODE):
        """As a run would get them."""
        return json.loads(self.prompt()[str(node_id)]["inputs"]["arrows"])["arrows"]

    def on_screen(self, place):
        box = self.page.locator(".kinemask-frame:visible img").first.bounding_box()
        return box["x"] + place[0] / self.size[0] * box["width"], box["y"] + place[1] / self.size[1] * box["height"]

    def click(self, place, **options):
        self.page.mouse.click(*self.on_screen(place), **options)
        self.settle()

    def drag(self, start, end):
        start, end = self.on_screen(start), self.on_screen(end)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=4)
        self.page.mouse.up()
        self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key, delay=30)
            # The frontend handles a key in its next frame, which on a busy machine is late, and undoes asynchronously.
            self.page.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
            self.page.wait_for_function(
                "() => !app.extensionManager.workflow.activeWorkflow.changeTracker._restoringState"
            )
        self.settle()

    def button(self, label):
        self.page.locator(".kinemask-button:visible").get_by_text(label, exact=True).click()
        self.settle()

    def masks(self):
        """What the editor shows, at the picture's size."""
        styles = self.page.locator(".kinemask-mask:visible > div").evaluate_all(
            "all => all.map(m => m.style.maskImage)"
        )
        images = (Image.open(io.BytesIO(base64.b64decode(style.split(",")[1].rstrip('")')))) for style in styles)
        return [np.asarray(image.convert("L").resize(self.size, Image.Resampling.BILINEAR)) > 127 for image in images]

    def hint(self):
        return self.page.locator(".kinemask-hint:visible").first.inner_text()
