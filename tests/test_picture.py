from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from kinemask import examples
from kinemask.arrows import Arrow
from kinemask.errors import KineMaskError
from kinemask.picture import read_picture
from kinemask.push import Push

from .support.pictures import centre, coloured, disc, disc_push, display_p3, iou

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


@pytest.mark.parametrize(("dtype", "white"), [(np.float32, 1), (np.float32, 255), (np.int32, 255), (np.int32, 65535)])
def test_deep_grey_in_any_usual_range(example, dtype, white, tmp_path):
    grey = example.convert("L")
    Image.fromarray((np.asarray(grey) * (white / 255)).astype(dtype)).save(tmp_path / "a.tif")
    assert difference(read_picture(tmp_path / "a.tif"), grey.convert("RGB")) == 0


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


LEFT, RIGHT = (disc((720, 480), (x, 240), 50) for x in (180, 540))
