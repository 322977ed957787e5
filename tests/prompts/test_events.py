import base64
import io
import sys
import traceback

import numpy as np
import pytest
from PIL import Image

from kinemask import examples
from kinemask.arrows import Arrow
from kinemask.errors import KineMaskError
from kinemask.prompts.events import predict_event

from ..conftest import Cancelled
from ..support.servers import completion, free_port, running

KEY = "sk-dummy-0123456789abcdef"


@pytest.fixture
def ask(example):
    return lambda **options: predict_event(example, [examples.ARROW], **options)


def test_the_model_sees_the_picture_and_the_push(openai_server, example, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f" {KEY}\r\n")
    arrows = [Arrow((0.2, 0.8), (0.45, 0.8)), Arrow((0.7, 0.5), (0.7, 0.45), lift=0.5)]
    assert predict_event(example.resize((3000, 2000)), arrows) == "the red tin slides"
    [request] = openai_server.requests
    assert request.keys() == {"model", "messages", "authorization"}
    assert (request["model"], request["authorization"]) == ("gpt-6.2-sol", f"Bearer {KEY}")
    picture, text = request["messages"][0]["content"]
    assert "red arrow is pushed hard to the right." in text["text"]
    assert "blue arrow is pushed gently away from the camera, and thrown upwards." in text["text"]
    sent = Image.open(io.BytesIO(base64.b64decode(picture["image_url"]["url"].removeprefix("data:image/jpeg;base64,"))))
    assert sent.size == (1024, 683)
    assert np.abs(np.subtract(sent.getpixel((300, 546)), (255, 59, 48))).max() < 40


def test_without_a_key_it_says_how_to_set_one(ask):
    with pytest.raises(KineMaskError, match=r"type the prompt yourself, or set .* OPENAI_API_KEY"):
        ask()


@pytest.mark.parametrize("reply", ["<think>hm\nhm</think>\n It slides.", "hm</think>It slides.", " It\nslides. "])
def test_only_the_answer_remains(openai_server, ask, reply):
    openai_server.reply = completion(reply)
    assert ask() == "It slides."


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((404, {"error": {"message": "no"}}), "does not have the model 'gpt-6.2-sol'"),
        ((401, {"error": {"message": f"Incorrect API key: {KEY}"}}), "rejected the key"),
        ((500, {"error": {"message": f"Failed for {KEY}"}}), r"answered 500.*\[key\]"),
        (completion(None, refusal=f"I cannot, {KEY}."), "refused to describe"),
        (completion("", "length"), "gave no answer"),
        (completion("<think>so the tin"), "gave no answer"),
        (completion("The tin slides and", "length"), "cut off"),
        ((502, b"<html><body><h1>Bad Gateway</h1></body></html>"), "^The server answered 502: ask again later"),
        ((200, {"hello": 1}), "not a chat completion"),
        ((200, "<html>"), "not a chat completion"),
    ],
)
def test_each_failure_has_its_own_error_and_none_shows_the_key(openai_server, ask, monkeypatch, reply, message):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    openai_server.reply = reply
    with pytest.raises(KineMaskError, match=message) as caught:
        ask()
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_a_hung_server_costs_one_timeout_and_one_request(openai_server, ask, monkeypatch):
    monkeypatch.setattr("kinemask.prompts.chat.TIMEOUT_SECONDS", 2)
    openai_server.gate.clear()
    with pytest.raises(KineMaskError, match="no answer in 2 seconds: ask again"):
        ask()
    assert len(openai_server.requests) == 1


@pytest.mark.parametrize("address", ["http://127.0.0.1:80o0/v1", "http://127.0.0.1:99999/v1", "127.0.0.1:8000", "v1"])
def test_a_mistyped_address_is_named(ask, monkeypatch, address):
    monkeypatch.setenv("OPENAI_BASE_URL", address)
    with pytest.raises(KineMaskError, match="OPENAI_BASE_URL is not an address: write it like"):
        ask()


def test_a_port_where_nothing_listens_is_named(ask, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")
    with pytest.raises(
        KineMaskError, match="Cannot reach the server: check that it is running at the address and port"
    ):
        ask()


def test_cancel_while_waiting(openai_server, ask, runtime):
    openai_server.gate.clear()
    runtime.cancel_when = lambda: openai_server.requests
    with pytest.raises(Cancelled):
        ask(runtime=runtime)


def test_a_missing_sdk_says_how_to_mend_it(openai_server, ask, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(KineMaskError, match="pip install --upgrade openai"):
        ask()


def test_a_real_vision_model_behind_transformers_serve(ask, monkeypatch, tmp_path, runtime):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "transformers.cli.transformers",
        "serve",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
    with running(command, port, tmp_path / "serve.log"):
        event = ask(model="HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    print(event)
    assert any(
        word in event.lower() for word in ("red", "blue", "yellow", "table", "wood", "object", "cylinder", "cube")
    )
