"""Mask files, as people save them."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

from kinemask.cli.mask_files import read_labels
from kinemask.errors import KineMaskError

from ..support.pictures import disc
from ..test_picture import LEFT, RIGHT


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
