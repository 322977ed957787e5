from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from kinemask import examples
from kinemask.arrows import Arrow
from kinemask.base.video import Video, draft_size
from kinemask.cli.mask_files import read_labels
from kinemask.errors import KineMaskError
from kinemask.guidance.velocity import encode, preview, velocity_mask
from kinemask.physics.tuning import Tuning
from kinemask.picture import read_picture
from kinemask.push import Push

from .support.pictures import centre, coloured, disc, disc_push, display_p3, iou, read_video

# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def save_rotated(picture, orientation, path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation](np.asarray(picture))).save(path, "JPEG", exif=exif, quality=95)
    return path


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b)).mean()


@pytest.mark.parametrize("orientation", STORED)
def test_a_phone_photo_reads_as_displayed(example, orientation, tmp_path):
    assert difference(read_picture(save_rotated(example, orientation, tmp_path / "\u5199\u771f.JPG")), example) < 2


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.jpg"), ("RGBA", "a.png"), ("RGB", "a.webp"), ("RGB", "a.tif")])
def test_other_modes_and_formats(example, mode, name, tmp_path):
    example.convert(mode).save(tmp_path / name)
    assert difference(read_picture(tmp_path / name), example) < 3


def test_a_palette_with_transparency_and_16_bit_grey(example, tmp_path):
    example.quantize().save(tmp_path / "p.png", transparency=bytes(range(256)))
    on_white = Image.alpha_composite(
        Image.new("RGBA", example.size, "white"), Image.open(tmp_path / "p.png").convert("RGBA")
    )
    assert difference(read_picture(tmp_path / "p.png"), on_white.convert("RGB")) < 0.5
    grey = example.convert("L")
    Image.fromarray(np.asarray(grey, np.uint16) * 257).save(tmp_path / "g.png")
    assert difference(read_picture(tmp_path / "g.png"), grey.convert("RGB")) == 0


@pytest.mark.parametrize("name", ["p3.jpg", "p3.png", "p3.webp", "p3.tif"])
def test_a_picture_in_display_p3_reads_as_displayed(name, tmp_path):
    Image.new("RGB", (32, 32), (202, 54, 44)).save(
        tmp_path / name, icc_profile=display_p3(), lossless=True, quality=100
    )
    assert read_picture(tmp_path / name).getpixel((9, 9)) == pytest.approx((220, 30, 30), abs=3)
    push = Push.of(Image.open(tmp_path / name), [Arrow((0.5, 0.5), (0.9, 0.5))], disc((32, 32), (16, 16), 8)[None])
    assert push.picture.getpixel((9, 9)) == pytest.approx((220, 30, 30), abs=3)


def test_a_damaged_profile_is_ignored_as_viewers_do(example, tmp_path):
    example.save(tmp_path / "a.png", icc_profile=display_p3()[:100])
    assert difference(read_picture(tmp_path / "a.png"), example) == 0


@pytest.mark.parametrize(("mode", "name"), [("RGBA", "a.png"), ("LA", "a.png"), ("RGBA", "a.webp"), ("RGBA", "a.tif")])
def test_a_cut_out_is_on_white_whatever_it_hides(example, mode, name, tmp_path):
    alpha = np.where(disc(example.size, (145, 240), 60), 255, 0).astype(np.uint8)
    alpha[:, 145] //= 2
    cut_out = example.convert(mode)
    cut_out.putalpha(Image.fromarray(alpha))
    cut_out.save(tmp_path / name, lossless=True, exact=True)
    expected = 255 + (np.asarray(cut_out.convert("RGB")) - 255.0) * alpha[..., None] / 255
    assert np.abs(read_picture(tmp_path / name) - expected).max() <= 1


def saved_forms(picture):
    """Ways to save a picture, by file name."""
    grey = Image.fromarray(np.asarray(picture.convert("L"), np.uint16) * 257)
    return {f"turned{n}.JPG": partial(save_rotated, picture, n) for n in STORED} | {
        "cmyk.jpg": picture.convert("CMYK").save,
        "grey16.png": grey.save,
        "palette.png": partial(picture.quantize().save, transparency=255),
        "\u0444\u043e\u0442\u043e \u5199\u771f.WEBP": picture.save,
    }


@pytest.mark.parametrize("name", ["turned5.JPG", "cmyk.jpg", "grey16.png", "palette.png"])
def test_a_picture_as_people_save_it_selects_the_same_object(example, segmenter, name, tmp_path):
    saved_forms(example)[name](tmp_path / name)
    masks = [segmenter.select(picture, [examples.ARROW]) for picture in (example, read_picture(tmp_path / name))]
    assert iou(*masks) > 0.95


@pytest.mark.parametrize(
    "name",
    [
        "numbers.png",
        "palette.png",
        "painted.jpg",
        "clear.png",
        "bits.png",
        "black.png",
        "greys.png",
        "soft.png",
        "deep.png",
    ],
)
def test_a_mask_file_as_people_save_it(name, tmp_path):
    mask = disc((90, 60), (30, 30), 20)
    white, numbers = Image.fromarray(mask).convert("RGB"), Image.fromarray(mask.astype(np.uint8))
    clear = Image.merge("RGBA", [*Image.new("RGB", white.size, "red").split(), white.getchannel(0)])
    forms = {"numbers": numbers, "palette": numbers.convert("P"), "painted": white, "clear": clear}
    soft = white.filter(ImageFilter.GaussianBlur(0.4))
    forms |= {"greys": soft.quantize(16), "soft": soft, "deep": Image.fromarray(mask.astype(np.uint16) * 65535)}
    forms["black"] = Image.merge("LA", [Image.new("L", white.size), white.getchannel(0)])
    forms.get(name.split(".")[0], Image.fromarray(mask)).save(tmp_path / name)
    np.testing.assert_array_equal(read_labels(tmp_path / name), mask)


def test_objects_in_two_paints_are_refused_unless_a_palette_numbers_them(tmp_path):
    numbers = (LEFT + 2 * RIGHT).astype(np.uint8)
    for paints in ([255, 0, 0, 0, 255, 0], [255] * 3 + [128] * 3):
        picture = Image.fromarray(numbers)
        picture.putpalette([0, 0, 0, *paints])
        picture.convert("RGB").save(tmp_path / "a.png")
        with pytest.raises(KineMaskError, match="painted in several colours"):
            read_labels(tmp_path / "a.png")
    Image.merge("LA", [Image.fromarray(numbers), Image.fromarray(numbers > 0).convert("L")]).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_labels(tmp_path / "a.png"), numbers)
    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    picture.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_labels(tmp_path / "a.png"), numbers)


def test_a_cut_out_of_a_photo_is_one_mask_whatever_its_colours(example, tmp_path):
    Image.merge("RGBA", [*example.split(), Image.fromarray(LEFT).convert("L")]).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_labels(tmp_path / "a.png"), LEFT)


@pytest.mark.parametrize(("dtype", "white"), [(np.float32, 1), (np.float32, 255), (np.int32, 255), (np.int32, 65535)])
def test_deep_grey_in_any_usual_range(example, dtype, white, tmp_path):
    grey = example.convert("L")
    Image.fromarray((np.asarray(grey) * (white / 255)).astype(dtype)).save(tmp_path / "a.tif")
    assert difference(read_picture(tmp_path / "a.tif"), grey.convert("RGB")) == 0


def test_masks_from_python_may_be_floats_or_one_alone(example):
    for masks in (LEFT[None] * 0.9, LEFT, LEFT[None].astype(np.uint8) * 255):
        np.testing.assert_array_equal(Push.of(example, [Arrow((0.25, 0.5), (0.5, 0.5))], masks).masks, LEFT[None])


def test_pictures_that_are_refused(example, tmp_path):
    example.save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:9000])
    example.save(tmp_path / "film.gif", save_all=True, append_images=[example.rotate(9)])
    Image.new("1", (13000, 10000)).save(tmp_path / "huge.png")
    for name in ("phone.HEIC", "renamed.jpg"):
        (tmp_path / name).write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    for name, message in [
        ("cut.png", "truncated"),
        ("film.gif", "several frames"),
        ("huge.png", "120 megapixels"),
        ("phone.HEIC", "HEIC is not read. Save it as PNG or JPEG"),
        ("renamed.jpg", "another format than its name says"),
    ]:
        with pytest.raises(KineMaskError, match=message):
            read_picture(tmp_path / name)


@settings(max_examples=40)
@given(
    st.sampled_from([(1080, 1920), (1000, 1000), (721, 481), (300, 200), (2000, 300)]),
    st.sampled_from([(720, 480), (480, 720), (256, 256)]),
    st.tuples(st.floats(0, 1), st.floats(0, 1)),
    st.floats(0.06, 0.45),
)
def test_one_fit_keeps_picture_mask_and_arrow_together_and_the_object_whole(source, target, place, share):
    radius = share * min(source)
    middle = radius + np.multiply(place, np.subtract(source, 2 * radius))
    push = disc_push(source, middle, radius, (7, -5))
    fit = push.fit_for(target)
    fitted = push.fitted(fit)
    assert fitted.picture.size == target
    assert iou(coloured(fitted.picture, 0), fitted.masks[0]) > 0.8
    assert centre(fitted.masks[0]) == pytest.approx(fitted.points[0], abs=1)
    assert np.sqrt(fitted.masks[0].sum() / np.pi) == pytest.approx(radius * fit.scale, abs=1)
    assert fitted.velocities[0, 2] / fitted.velocities[0, 1] == pytest.approx(-5 / 7)


def test_a_crop_has_no_bars_and_an_odd_size_is_not_resampled():
    push = disc_push((1080, 1920), (100, 1850), 60, (50, 0))
    assert np.asarray(push.fitted(push.fit_for((720, 480))).picture).max(axis=2).min() > 100
    push = disc_push((721, 481), (300, 200), 60, (50, 0))
    np.testing.assert_array_equal(push.fitted(push.fit_for((720, 480))).picture, np.asarray(push.picture)[:480, :720])


def test_the_velocity_mask_fills_frame_0_inside_the_objects_alone(example):
    masks = np.stack([disc(example.size, place, 30) for place in ((100, 100), (400, 300))])
    arrows = [Arrow((0.1, 0.2), (0.225, 0.2)), Arrow((0.5, 0.5), (0.5, 0.125), lift=0.25)]
    video = velocity_mask(Push.of(example, arrows, masks), 49)
    assert video.shape == (3, 49, 480, 720)
    assert not video[:, 1:].any()
    np.testing.assert_array_equal(video[:, 0].any(axis=0), masks.any(axis=0))
    assert video[:, 0, 100, 100] == pytest.approx([0, 0.5, 0])
    assert video[:, 0, 300, 400] == pytest.approx([0.25, 0, -1])


def test_the_preview_has_the_papers_colours():
    picture = preview(encode(np.eye(3, 4, dtype=bool)[:, None], np.array([[0, 1, 0], [0, -1, 0], [0, 0, 1.0]])))
    assert np.asarray(picture)[0].tolist() == [[128, 255, 128], [128, 0, 128], [128, 128, 255], [128, 128, 128]]


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (np.zeros((1, 64, 64), bool), "mask is empty"),
        (np.ones((2, 64, 80), bool), "mask is 80x64 but the picture is 720x480"),
        (np.ones((2, 480, 720), bool), "Arrows 1 and 2 push the same object"),
        (np.ones((1, 480, 720), bool), r"2 arrow\(s\) but 1 mask"),
        (np.stack([np.ones((480, 720), bool), np.zeros((480, 720), bool)]), "Arrow 2's mask is empty"),
    ],
)
def test_masks_that_do_not_match(example, masks, message):
    with pytest.raises(KineMaskError, match=message):
        Push.of(example, [Arrow((0.1, 0.2), (0.2, 0.2))] * 2, masks)


LEFT, RIGHT = (disc((720, 480), (x, 240), 50) for x in (180, 540))


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([~LEFT], "Mask 1 does not hold its arrow's tail, and looks inverted"),
        ([LEFT, ~(LEFT | RIGHT)], "Mask 2 does not hold its arrow's tail, and looks inverted"),
        ([RIGHT, LEFT], "but arrow 2's. Give the masks in the arrows' order"),
        ([~RIGHT], "Mask 1 looks inverted"),
        ([RIGHT], "Start the arrow on the masked object"),
    ],
)
def test_a_mask_that_is_not_its_arrows_object_is_refused(example, masks, message):
    arrows = [Arrow((x, 0.5), (0.5, 0.5)) for x in (0.25, 0.75)]
    with pytest.raises(KineMaskError, match=message):
        Push.of(example, arrows[: len(masks)], np.array(masks))


def test_a_tail_may_be_in_a_rings_hole_or_just_beside_it(example):
    ring = LEFT & ~disc((720, 480), (180, 240), 30)
    for x in (180, 120):
        assert Push.of(example, [Arrow((x / 720, 0.5), (0.5, 0.5))], ring[None]).points.tolist() == [[x, 240]]
    with pytest.raises(KineMaskError, match="Mask 2 of the objects looks inverted"):
        Tuning(objects=np.array([ring, ~RIGHT])).check(example.size)


@pytest.mark.parametrize(
    ("picture", "size"),
    [((720, 480), (720, 480)), ((721, 481), (720, 480)), ((1024, 1024), (1024, 1024)), ((4000, 3000), (1182, 886))],
)
def test_a_draft_keeps_the_pictures_size_up_to_a_megapixel(picture, size):
    assert draft_size(picture) == size


def test_a_saved_video_keeps_its_colours_and_rate(example, tmp_path):
    frames = np.stack([np.asarray(example)] * 5)
    for video in (Video(frames, 8), Video(frames.astype(np.float32) / 255, 8)):
        video.save(tmp_path / "out.mp4")
        decoded, fps = read_video(tmp_path / "out.mp4")
        assert (decoded.shape, fps) == (frames.shape, 8)
        assert np.abs(decoded[0, 212, 145].astype(int) - frames[0, 212, 145]).max() <= 5  # the tin's red
        assert difference(decoded, frames) < 2.5


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "out.mp4").write_bytes(b"old")
    with pytest.raises(Exception, match="avcodec_open2"):
        Video(np.zeros((2, 17, 17, 3), np.uint8), 8).save(tmp_path / "out.mp4")
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("out.mp4", b"old")]
