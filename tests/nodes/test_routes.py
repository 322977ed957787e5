"""The routes behind the editor, on a real ComfyUI if there is one, else on the stub."""

import io
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from PIL import Image

from kinemask import examples
from kinemask.arrows import dump_arrows
from kinemask.base import defaults

ARROW = dump_arrows([examples.ARROW]).encode()


def mask(server, body=ARROW, image=examples.PICTURE.name, model=defaults.SAM2_MODELS[0]):
    return server.request("/api/kinemask/mask", body, image=image, model=model)


def test_a_large_picture_is_served_small_and_a_replaced_one_afresh(server, example):
    for size, shown in [((4000, 3000), (1280, 960)), ((300, 400), (300, 400))]:
        example.resize(size).save(server.base / "input" / "swapped.jpg")
        assert Image.open(io.BytesIO(server.request("/kinemask/picture", image="swapped.jpg")[1])).size == shown


def test_only_pictures_in_the_hosts_own_folders_are_read(server, example):
    outside = server.base / "private.png"
    example.save(outside)
    (server.base / "input" / "link.png").symlink_to(outside)
    (server.base / "input" / "notes.txt").write_text("hello")
    names = ["../private.png", "..\\private.png", str(outside), "../private.png [temp]", "link.png", "notes.txt"]
    for name in [*names, "", "lost.png", "a\0.png", "a" * 1000]:
        assert server.request("/kinemask/picture", image=name)[0] == 400, name
        assert mask(server, image=name)[0] == 400, name


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"body": b"\xff{"}, 400, "not valid JSON"),
        ({"body": dump_arrows([examples.ARROW] * 2).encode()}, 400, "one arrow"),
        ({"body": ARROW + b" " * 10_000}, 413, "8192"),
        ({"model": "someone/else"}, 400, "There is no someone/else in models/sam2"),
    ],
)
def test_bad_requests(server, options, status, message):
    answer = mask(server, **options)
    assert answer[0] == status
    assert message in answer[1].decode()


def test_a_flood_is_bounded_and_the_server_answers_meanwhile(server, example):
    example.rotate(3).save(server.base / "input" / "new.png")
    with ThreadPoolExecutor(24) as pool:
        flood = [pool.submit(mask, server, image="new.png") for _ in range(24)]
        assert next(as_completed(flood)).result()[0] == 429
        assert server.request("/api/prompt")[0] == 200
        assert sum(not request.done() for request in flood) >= 16  # SAM2 is still on the first of them
    assert sorted(request.result()[0] for request in flood) == [200] * 16 + [429] * 8
