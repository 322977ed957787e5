"""Video sizes and files."""

import numpy as np
import pytest

from kinemask.base.video import Video, draft_size

from ..support.pictures import read_video
from ..test_picture import difference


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
