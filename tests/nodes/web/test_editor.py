"""The editor in the official frontend, in both renderers: over a real ComfyUI if there is one, else over a stub."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from kinemask.arrows import parse_arrows
from kinemask.base import limits
from kinemask.base.colours import COLOURS

from ...support import ROOT
from ...support.pictures import BLOCK, LABEL, PEG, TIN, disc, iou, painted
from ...support.servers import until
from ...test_picture import save_rotated

WORKFLOWS = sorted(file.stem for file in (ROOT / "workflows").glob("*.json"))


def pixels(canvas, end):
    return [pytest.approx(np.multiply(arrow[end], canvas.size), abs=3) for arrow in canvas.arrows()]


def arrow(tail, head):
    return {"tail": list(np.divide(tail, (720, 480))), "head": list(np.divide(head, (720, 480)))}


def test_one_drag_selects_and_aims_and_shows_the_mask_that_a_run_uses(canvas, segmenter, example):
    canvas.open(arrows=[])
    assert canvas.hint() == "Drag from an object the way it should go."
    canvas.drag(LABEL, (235, 256))
    assert (pixels(canvas, "tail"), pixels(canvas, "head")) == ([LABEL], [(235, 256)])
    [drawn] = parse_arrows(canvas.prompt()["2"]["inputs"]["arrows"])
    assert iou(canvas.masks()[0], segmenter.select(example, [drawn])[0]) > 0.985
    assert canvas.page.locator(".kinemask-speed:visible").inner_text() == f"{drawn.velocity(example.size)[1]:.0%}"


def test_a_new_length_or_direction_asks_sam2_nothing_and_stops_at_the_hardest_push(canvas):
    canvas.open(arrows=[arrow(TIN, (245, 212))])
    canvas.mask_requests.clear()
    canvas.drag((245, 212), (715, 212))
    assert pixels(canvas, "head") == [(145 + 540, 212)]
    assert canvas.page.locator(".kinemask-speed:visible").inner_text() == "300% in a draft"
    assert (len(canvas.masks()), canvas.mask_requests) == (1, [])


def test_a_drag_on_a_pushed_object_replaces_its_arrow_and_elsewhere_adds_one(canvas):
    canvas.open(arrows=[arrow(TIN, (245, 212))])
    canvas.drag(LABEL, (60, 256))
    canvas.drag(PEG, (420, 255))
    assert pixels(canvas, "tail") == [LABEL, PEG]
    assert [mask[PEG[::-1]] for mask in canvas.masks()] == [False, True]


def test_once_an_arrow_is_delayed_a_drag_on_its_object_adds_another(canvas):
    canvas.open(arrows=[arrow(TIN, (245, 212))])
    canvas.masks()
    canvas.page.locator(".kinemask-toolbar:visible input[type=text]").focus()
    canvas.press("End", "Backspace", "1", ",", "5")
    assert canvas.page.locator(".kinemask-speed:visible").inner_text() == "56% at 1.5 s"
    canvas.drag(LABEL, (60, 256))
    assert [each.delay for each in parse_arrows(canvas.prompt()["2"]["inputs"]["arrows"])] == [1.5, 0]
    assert canvas.page.locator(".kinemask-toolbar:visible input[type=text]").input_value() == "0"


@pytest.mark.parametrize("width", [260, 420])
def test_in_a_narrow_node_every_control_is_still_inside_it(canvas, width):
    canvas.open(arrows=[arrow(TIN, (245, 212)), arrow(PEG, (420, 255))])
    canvas.node(f"node.setSize([{width}, 500]); node.setDirtyCanvas(true, true)")
    canvas.settle()
    row = canvas.page.locator(".kinemask-toolbar:visible")
    assert row.evaluate("(row) => row.scrollWidth <= row.clientWidth + 1 && row.firstChild.offsetWidth >= 56")


def test_each_way_to_mend_a_mask_is_one_gesture(canvas):
    canvas.open(arrows=[arrow(LABEL, (245, 256))])
    [whole] = canvas.masks()
    canvas.click(LABEL)
    canvas.button("Mask 2/3")
    assert canvas.arrows()[0]["candidate"] == 2
    assert canvas.masks()[0].sum() < whole.sum() / 2
    canvas.button("+")
    canvas.click(BLOCK)
    assert canvas.masks()[0][BLOCK[::-1]]
    canvas.click(BLOCK)  # takes the point away again
    canvas.click(TIN, button="right")
    assert canvas.arrows()[0].keys() == {"tail", "head", "exclude"}
    assert not canvas.masks()[0][TIN[::-1]]


@pytest.mark.parametrize("zoom", [0.5, 2])
def test_a_click_on_a_small_disc_selects_it_at_any_zoom_and_node_size(canvas, server, zoom):
    target = disc((720, 480), (610, 90), 10)
    painted((720, 480), (target, (200, 30, 30))).save(server.base / "input" / "disc.png")
    canvas.open(arrows=[], picture="disc.png")
    canvas.node("node.setSize([440, 440])")
    canvas.zoom(zoom)
    canvas.click((610, 90))
    assert iou(canvas.masks()[0], target) > 0.8


def test_a_swapped_picture_keeps_the_node_and_the_arrow(canvas, server, example):
    example.resize((4000, 3000)).save(server.base / "input" / "large.jpg")
    example.resize((400, 300)).save(server.base / "input" / "small.jpg")
    canvas.open(picture="large.jpg")
    before = canvas.node("return [...node.size]"), canvas.arrows(), canvas.masks()[0]
    canvas.set(1, "image", "small.jpg")
    canvas.settle()
    assert (canvas.node("return [...node.size]"), canvas.arrows()) == before[:2]
    assert iou(canvas.masks()[0], before[2]) > 0.95
    canvas.drag(PEG, (420, 255))
    assert len(canvas.arrows()) == 2


def test_on_another_scene_one_drag_replaces_the_templates_arrow(canvas, server, example):
    save_rotated(example.transpose(0), 6, server.base / "input" / "phone.jpg")
    canvas.open()
    canvas.set(1, "image", "phone.jpg")
    canvas.settle()
    assert (len(canvas.arrows()), canvas.hint()[:12]) == (1, "New picture.")
    canvas.drag((575, 256), (480, 256))
    assert pixels(canvas, "tail") == [(575, 256)]
    assert canvas.masks()[0][212, 575]  # the mirrored tin, upright


def test_crossed_arrows_can_each_be_moved_and_deleted(canvas):
    canvas.open(arrows=[arrow(TIN, (300, 212)), arrow((300, 130), (300, 290)), arrow(BLOCK, (300, 290))])
    canvas.drag((300, 212), (280, 212))  # under arrow 2's shaft
    canvas.button("2")
    canvas.drag((300, 290), (260, 290))  # under arrow 3's head
    assert pixels(canvas, "head") == [(280, 212), (260, 290), (300, 290)]
    canvas.press("Delete")
    canvas.button("1")
    canvas.button("Delete")
    assert pixels(canvas, "tail") == [BLOCK]


def test_undo_redo_and_edits_after_them(canvas):
    canvas.open(arrows=[arrow(TIN, (245, 212))])
    canvas.drag(PEG, (420, 255))
    canvas.press("Control+z")
    assert (pixels(canvas, "tail"), len(canvas.masks())) == ([TIN], 1)
    canvas.press("Control+y")
    assert pixels(canvas, "tail") == [TIN, PEG]
    canvas.drag(BLOCK, (360, 350))
    assert (pixels(canvas, "tail"), len(canvas.masks())) == ([TIN, PEG, BLOCK], 3)


def test_a_clone_is_independent(canvas):
    canvas.open(arrows=[arrow(TIN, (245, 212))])
    twin = canvas.node("const twin = node.clone(); twin.pos = [340, 1500]; app.graph.add(twin); return twin.id")
    canvas.settle()
    canvas.drag(PEG, (420, 255))
    assert (len(canvas.arrows()), len(canvas.arrows(twin))) == (2, 1)


def test_a_tab_switch_and_a_reload_bring_back_arrows_and_picture(canvas):
    canvas.open(arrows=[])
    canvas.drag(PEG, (420, 255))
    canvas.open("sweep")
    canvas.page.evaluate("() => app.extensionManager.command.execute('Workspace.PreviousOpenedWorkflow')")
    canvas.settle()
    assert (pixels(canvas, "tail"), len(canvas.masks())) == ([PEG], 1)
    canvas.page.wait_for_timeout(1500)  # the frontend stores a draft after a pause
    canvas.page.reload()
    canvas.settle()
    assert (pixels(canvas, "tail"), len(canvas.masks())) == ([PEG], 1)


def test_the_graph_still_zooms_and_pans_from_over_the_picture(canvas):
    def view():
        return canvas.page.evaluate("() => [app.canvas.ds.scale, app.canvas.ds.offset[0]]")

    canvas.open(arrows=[])
    start, (x, y), mouse = view(), canvas.on_screen(BLOCK), canvas.page.mouse
    mouse.move(x, y)
    mouse.down(button="middle")
    mouse.move(x + 60, y, steps=4)
    mouse.up(button="middle")
    assert view()[1] > start[1] + 20
    mouse.wheel(0, 120)
    canvas.settle()
    assert view()[0] < start[0]
    assert canvas.arrows() == []


def test_a_new_node_is_large_enough_and_says_what_it_needs(canvas):
    canvas.page.evaluate("""async () => { await app.extensionManager.command.execute("Comfy.NewBlankWorkflow");
        const node = LiteGraph.createNode("KineMaskArrows"); node.pos = [200, 200]; app.graph.add(node) }""")
    canvas.page.get_by_text("Connect Load Image").wait_for()
    box = canvas.page.locator(".kinemask-stage:visible").bounding_box()
    scale = canvas.page.evaluate("() => app.canvas.ds.scale")
    assert (box["width"] / scale > 350, box["height"] / scale > 180) == (True, True)


def test_the_keyboard_alone(canvas):
    canvas.open(arrows=[])
    canvas.page.locator(".kinemask-frame:visible").focus()
    canvas.press("Enter", "Shift+ArrowDown", "Tab", "ArrowLeft", "m")
    canvas.page.locator(".kinemask-toolbar:visible input[type=range]").focus()
    canvas.press("ArrowRight", "ArrowRight")
    assert canvas.arrows() == [{"tail": [0.5, 0.55], "head": [0.645, 0.55], "candidate": 1, "lift": 0.1}]
    assert canvas.masks()


@pytest.mark.parametrize("pointer", ["touch", "pen"])
def test_a_finger_and_a_pen(canvas, pointer):
    canvas.open(arrows=[])
    session = canvas.page.context.new_cdp_session(canvas.page)
    for phase, place in [(0, PEG), (1, (470, 255)), (1, (420, 255)), (2, (420, 255))]:
        point = dict(zip("xy", canvas.on_screen(place), strict=True))
        if pointer == "touch":
            event = {"type": ("touchStart", "touchMove", "touchEnd")[phase], "touchPoints": [point] * (phase < 2)}
            session.send("Input.dispatchTouchEvent", event)
        else:
            event = {
                "type": ("mousePressed", "mouseMoved", "mouseReleased")[phase],
                "button": "left",
                "pointerType": "pen",
            }
            session.send("Input.dispatchMouseEvent", event | point | {"buttons": int(phase < 2), "force": 0.5})
    canvas.settle()
    assert (pixels(canvas, "tail"), pixels(canvas, "head")) == ([PEG], [(420, 255)])
    canvas.press("Control+z")
    assert canvas.arrows() == []


def test_the_preview_asks_the_model_that_the_graph_chose_and_shows_its_error_as_text(canvas):
    canvas.open("sweep")
    canvas.set(3, "model", "<b>lost.pt")
    canvas.settle()
    assert canvas.hint() == "There is no <b>lost.pt in models/sam2."


def test_arrows_that_it_cannot_read_are_kept_as_they_are(canvas):
    canvas.open()
    canvas.set(2, "arrows", '{"version": 3, "arrows": []}')
    canvas.settle()
    assert "cannot be read" in canvas.hint()
    assert canvas.prompt()["2"]["inputs"]["arrows"] == '{"version": 3, "arrows": []}'


def test_a_tail_on_the_table_is_named_before_any_run(canvas):
    canvas.open(arrows=[])
    canvas.drag((360, 336), (500, 336))
    assert ("starts on the backdrop" in canvas.hint(), canvas.masks()) == (True, [])
    canvas.drag(PEG, (420, 255))
    assert pixels(canvas, "tail") == [PEG]


@pytest.mark.parametrize("name", WORKFLOWS)
def test_each_workflow_opens_with_its_arrows_and_equals_its_api_twin(canvas, name):
    twin = json.loads((ROOT / "workflows" / "api" / f"{name}.json").read_bytes())
    known = canvas.page.evaluate("() => Object.keys(LiteGraph.registered_node_types)")
    if missing := {node["class_type"] for node in twin.values() if "KineMask" not in node["class_type"]} - set(known):
        pytest.skip(f"this server lacks core's {min(missing)}")
    canvas.open(name)
    sent = {key: {"class_type": node["class_type"], "inputs": node["inputs"]} for key, node in canvas.prompt().items()}
    for node in sent.values():
        node["inputs"].pop("bit_depth", None)  # only a recent Create Video has it
        node["inputs"].pop("prediction", None)  # the editor's own
    assert sent == twin
    assert len(canvas.masks()) == len(canvas.arrows()) > 0


@pytest.mark.parametrize("name", ["draft", "dense", "kinemask_gpt"])
def test_a_template_opens_with_all_of_its_note_readable(canvas, name):
    canvas.open(name)
    canvas.page.evaluate("() => app.extensionManager.command.execute('Comfy.Canvas.FitView')")
    canvas.page.wait_for_timeout(600)
    last = canvas.page.locator("p:visible", has_text="Sends")
    size, scale = last.evaluate("p => [parseFloat(getComputedStyle(p).fontSize), app.canvas.ds.scale]")
    assert size * scale > 9
    expect(last).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize("name", ["sweep", "kinemask", "guided", "backbone_swap"])
def test_a_workflow_saved_by_an_earlier_release_keeps_its_values_and_wires(canvas, name):
    canvas.open(f"../tests/stored/workflows/{name}")
    sent = canvas.prompt()
    for key, node in json.loads((ROOT / "tests/stored/workflows" / f"{name}_api.json").read_text()).items():
        assert {each: sent[key]["inputs"][each] for each in node["inputs"]} == node["inputs"]


def test_the_editor_and_the_library_share_their_constants(canvas):
    script = """async () => {
        const file = (await app.api.getExtensions()).find((name) => name.endsWith("/arrows.js"));
        const { COLOURS, MOST_ARROWS, MOST_POINTS } = await import(file);
        return [COLOURS, MOST_ARROWS, MOST_POINTS];
    }"""
    assert canvas.page.evaluate(script) == [list(COLOURS.values()), limits.ARROWS, limits.REFINING_POINTS]


def run(canvas):
    canvas.page.evaluate("() => app.queuePrompt(0)")


def test_a_picture_from_any_node_appears_after_one_run(canvas, comfyui):
    canvas.open(arrows=[])
    script = """const scale = LiteGraph.createNode("ImageScaleBy"); scale.pos = [0, 900]; app.graph.add(scale);
        scale.widgets[1].value = 0.5; app.graph.getNodeById(1).connect(0, scale, 0); scale.connect(0, node, 0);"""
    canvas.node(script)
    canvas.page.get_by_text("run once and it appears here").wait_for()
    run(canvas)
    canvas.settle()
    canvas.press("Escape")  # the run's "no arrow yet"
    canvas.drag(PEG, (420, 255))
    assert canvas.masks()[0][PEG[::-1]]
    box = canvas.page.locator(".kinemask-frame:visible").bounding_box()
    assert box["width"] / box["height"] == pytest.approx(1.5, abs=0.01)


def test_the_velocity_mask_shows_on_its_node_and_is_no_asset(canvas, comfyui):
    canvas.open("nano")
    canvas.set(9, "steps", 1)
    run(canvas)
    canvas.page.wait_for_function("() => app.nodeOutputs[5]?.images?.[0].filename.startsWith('kinemask_')")
    until(lambda: not comfyui.json("/prompt")["exec_info"]["queue_remaining"])
    *_, job = comfyui.json("/history").values()
    assert (len(comfyui.files(job, ".mp4")), comfyui.files(job, ".png")) == (1, [])
