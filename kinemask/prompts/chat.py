"""Asks a vision model one question, on OpenAI or any server that speaks Chat Completions."""

import base64
import io
import os
import re
import time
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from PIL import Image

from ..base import defaults
from ..errors import KineMaskError, required
from ..runtime import Runtime

OPENAI = "https://api.openai.com/v1"
TIMEOUT_SECONDS = 180  # for all attempts together


def credentials() -> tuple[str, str | None]:
    """Key and endpoint come from the environment alone: a shared workflow must not be able to redirect a key."""
    key, endpoint = (os.environ.get(name, "").strip() for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"))
    if not key and not endpoint:
        raise KineMaskError(
            "There is no OpenAI key: type the prompt yourself, or set the environment variable OPENAI_API_KEY "
            "(OPENAI_BASE_URL for another server) and start again."
        )
    if not re.fullmatch(r"[!-~]*", key):
        raise KineMaskError("OPENAI_API_KEY holds a space or a character that no key has. Copy it again.")
    if endpoint and not _is_address(endpoint):
        raise KineMaskError(
            "OPENAI_BASE_URL is not an address: write it like http://127.0.0.1:8000/v1 and start again."
        )
    return key, endpoint or None


def _is_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and text.isprintable()
    except ValueError:  # a port that is no number
        return False


def ask(question: str, picture: Image.Image, model: str, runtime: Runtime) -> str:
    """Sends only what every compatible server takes. Reasoning models refuse a temperature or a token cap."""
    key, endpoint = credentials()
    if not model.strip():
        raise KineMaskError(f"Name the model that predicts the event, such as {defaults.EVENT_MODEL}.")
    with required("openai"):
        import openai
    content: list[Any] = [{"type": "image_url", "image_url": {"url": _data_url(picture)}}]
    content.append({"type": "text", "text": question})
    deadline = time.monotonic() + TIMEOUT_SECONDS

    def keep_waiting() -> None:
        runtime.check()
        if time.monotonic() > deadline:
            raise TimeoutError

    try:
        # Our deadline comes before the client's own, which would send the request again.
        client = openai.OpenAI(api_key=key or "none", base_url=endpoint or OPENAI, timeout=2 * TIMEOUT_SECONDS)
        with client:
            send = partial(client.chat.completions.create, model=model.strip())
            reply = runtime.wait_for(lambda: send(messages=[{"role": "user", "content": content}]), keep_waiting)
        return _redact(_answer(reply, model), key)
    except openai.APIStatusError as error:
        problem = _refusal(error.status_code, _redact(_explanation(error.body), key), model)
    except TimeoutError:
        problem = f"The server gave no answer in {TIMEOUT_SECONDS:g} seconds: ask again, or type the prompt yourself."
    except openai.APIConnectionError:
        check = "that it is running at the address and port in OPENAI_BASE_URL" if endpoint else "your network"
        problem = f"Cannot reach the server: check {check}."
    except (openai.OpenAIError, ValueError):
        problem = "The server's reply is not a chat completion: check OPENAI_BASE_URL, which usually ends in /v1."
    except KineMaskError as error:
        problem = str(error)
    # Raised outside the handlers so that it has no cause: servers echo keys, and ComfyUI logs the whole chain.
    raise KineMaskError(_redact(problem, key))


def _explanation(body: object) -> str:
    """The server's own words. A proxy's error page has none worth showing."""
    message = body.get("message", body.get("detail", "")) if isinstance(body, dict) else body
    return "" if not message or str(message).lstrip().startswith("<") else " ".join(str(message).split())


def _refusal(status: int, explanation: str, model: str) -> str:
    if status == 404:
        return f"The server does not have the model {model!r} (404): check its name, and OPENAI_BASE_URL."
    if status == 401:
        return "The server rejected the key (401): check OPENAI_API_KEY."
    step = "ask again later" if status >= 500 or status == 429 else "choose a model that reads pictures"
    said = f" ({explanation[:300].rstrip('.')})" if explanation else ""
    return f"The server answered {status}{said}: {step}, or type the prompt yourself."


def _redact(text: str, key: str) -> str:
    # Local servers take any word as a key, and such a word may well belong in a caption.
    return text.replace(key, "[key]") if len(key) >= 12 else text


def _data_url(picture: Image.Image) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _answer(reply: Any, model: str) -> str:
    choice = next(iter(getattr(reply, "choices", None) or ()), None)
    if choice is None or choice.message is None or not isinstance(choice.message.content, str | None):
        raise ValueError
    if choice.message.refusal or choice.finish_reason == "content_filter":
        reason = " ".join((choice.message.refusal or "its content filter stopped it").split())
        raise KineMaskError(
            f"{model} refused to describe this picture ({reason.rstrip('.')}): type the prompt yourself."
        )
    text = " ".join((choice.message.content or "").rpartition("</think>")[2].partition("<think>")[0].split())
    if not text:
        raise KineMaskError(f"{model} gave no answer, at most its reasoning: ask again, or choose another model.")
    if choice.finish_reason == "length":
        raise KineMaskError(f"{model} was cut off by the server's length limit: ask again, or raise that limit.")
    return text
