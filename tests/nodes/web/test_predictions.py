"""The Event Prompt's prediction in the official frontend: the text on show is the text in use."""

import io
import json
import uuid

import av
import pytest

from ...support.pictures import PEG
from ...support.servers import completion, until

NODE = 6


@pytest.fixture
def asking(canvas, comfyui):
    """On tiny models, with a question that no cache has met."""
    canvas.open("kinemask_gpt")
    canvas.set(NODE, "model", f"model {uuid.uuid4()}")
    canvas.set(7, "model", comfyui.backbone)
    canvas.set(9, "steps", 1)
    reply = comfyui.openai.reply
    comfyui.openai.requests.clear()
    yield comfyui.openai
    comfyui.openai.reply = reply
    comfyui.openai.gate.set()


def box(canvas):
    return canvas.page.locator(".kinemask-event:visible")


def shows(canvas, text):
    box(canvas).filter(has_text=text).wait_for()


def ask(canvas, server, answer, label="Ask"):
    server.reply = completion(answer)
    canvas.button(label)
    shows(canvas, answer)


def queue(canvas):
    with canvas.page.expect_response(
        lambda each: each.url.endswith("/prompt") and each.request.method == "POST"
    ) as sent:
        canvas.page.evaluate("() => app.queuePrompt(0)")
    return sent.value.json()["prompt_id"]


def run(canvas, comfyui):
    return comfyui.wait(queue(canvas))


def go_back(canvas):
    canvas.page.evaluate("() => app.extensionManager.command.execute('Workspace.PreviousOpenedWorkflow')")
    canvas.settle()


def test_it_shows_as_text_goes_out_of_date_with_the_arrow_and_can_be_kept(canvas):
    canvas.open("kinemask_gpt")
    text = '<img src="x" onerror="window.broken = 1"> slides'
    answer = json.loads(canvas.prompt()["6"]["inputs"]["prediction"]) | {"answers": {"question": text}}
    detail = {"node": "6", "display_node": "6", "output": {"kinemask_prediction": [json.dumps(answer)]}}
    canvas.page.evaluate("detail => app.api.dispatchCustomEvent('executed', detail)", detail)
    canvas.settle()
    assert box(canvas).inner_text().strip() == text
    canvas.drag(PEG, (420, 255))
    shows(canvas, "Out of date")
    canvas.press("Control+z")
    assert box(canvas).inner_text().strip() == text
    canvas.set(1, "image", "kinemask_nano.png")
    shows(canvas, "Out of date")
    canvas.button("Keep and edit")
    assert canvas.prompt()["6"]["inputs"]["text"] == text


def test_a_muted_node_and_a_backbone_without_text_say_why_nothing_is_asked(canvas):
    canvas.open("kinemask_gpt")
    canvas.set(7, "model", "nano")
    canvas.button("Ask")
    shows(canvas, "Nano reads no text")
    canvas.node("node.mode = 2", node_id=NODE)
    canvas.button("Ask")
    shows(canvas, "muted or bypassed")


def test_the_answer_on_show_outlives_another_workflows_run_and_is_in_the_video(canvas, comfyui, asking):
    ask(canvas, asking, "the tin slides")
    ask(canvas, asking, "the tin hits the block", "Ask again")
    asking.reply = completion("another answer")
    canvas.open("draft")
    assert comfyui.videos(run(canvas, comfyui))
    go_back(canvas)
    shows(canvas, "the tin hits the block")
    result = run(canvas, comfyui)
    assert (result["outputs"]["6"]["kinemask_event"], len(asking.requests)) == (["the tin hits the block"], 2)
    with av.open(io.BytesIO(*comfyui.files(result, ".mp4"))) as container:
        assert all("the tin hits the block" in container.metadata[key] for key in ("prompt", "workflow"))


def test_a_run_that_asks_keeps_its_answer_and_asks_again_only_for_a_new_arrow(canvas, comfyui, asking):
    for seed, answer, requests in [(1, "the tin", 1), (2, "the tin", 1), (3, "the block", 2)]:
        asking.reply = completion(answer)
        if requests == 2:
            canvas.drag(PEG, (420, 255))
        canvas.set(9, "seed", seed)
        assert comfyui.videos(run(canvas, comfyui))
        canvas.settle()
        assert (box(canvas).inner_text().strip(), len(asking.requests)) == (answer, requests)


def test_a_double_click_is_one_request_whose_answer_waits_for_its_own_tab(canvas, comfyui, asking):
    asking.gate.clear()
    canvas.page.locator(".kinemask-button:visible").get_by_text("Ask", exact=True).dblclick()
    shows(canvas, "Asking")
    until(lambda: canvas.page.wait_for_timeout(50) or asking.requests)
    canvas.open("kinemask_gpt")
    asking.gate.set()
    until(lambda: not comfyui.json("/prompt")["exec_info"]["queue_remaining"])
    canvas.settle()
    assert box(canvas).inner_text().strip() == "The model's prediction appears here."
    go_back(canvas)
    shows(canvas, "the red tin slides")
    assert len(asking.requests) == 1


def test_a_failure_is_one_sentence_in_the_box_and_the_answer_before_it_stays(canvas, comfyui, asking):
    ask(canvas, asking, "the tin slides")
    asking.reply = 502, b"<html><h1>Bad Gateway</h1></html>"
    canvas.button("Ask again")
    shows(canvas, "The server answered 502: ask again later, or type the prompt yourself.")
    assert run(canvas, comfyui)["outputs"]["6"]["kinemask_event"] == ["the tin slides"]


def test_jobs_queued_before_the_answer_share_one_request_and_each_video_holds_it(canvas, comfyui, asking):
    asking.gate.clear()
    jobs = [canvas.set(9, "seed", seed) or queue(canvas) for seed in (1, 2)]
    asking.gate.set()
    for job in jobs:
        with av.open(io.BytesIO(*comfyui.files(comfyui.wait(job), ".mp4"))) as container:
            assert "the red tin slides" in container.metadata["workflow"]
    assert len(asking.requests) == 1


def test_wired_text_decides_and_not_the_words_left_under_it(canvas, comfyui, asking):
    ask(canvas, asking, "the tin slides")
    canvas.set(NODE, "text", "left over")
    script = """const text = LiteGraph.createNode("PrimitiveString"); text.pos = [0, 1200]; app.graph.add(text);
        text.connect(0, node, node.findInputSlot("text"))"""
    canvas.node(script, node_id=NODE)
    shows(canvas, "Used only if the text that is wired in is empty")
    assert (run(canvas, comfyui)["outputs"]["6"]["kinemask_event"], len(asking.requests)) == (["the tin slides"], 1)
