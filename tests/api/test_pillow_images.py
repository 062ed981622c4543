"""A Pillow image is read as its file would be."""

import pytest

import transom
from support.pictures import RGB, SHOWN, TOO_DEEP, opened, saved
from support.wire import assert_same
from transom.errors import InvalidTensorError


@pytest.mark.parametrize("name", SHOWN)
def test_it_arrives_as_people_see_it_every_time(name):
    file, want = SHOWN[name]
    image = opened(file)
    for _ in range(2):
        assert_same(transom.slice(image).numpy(), want)


@pytest.mark.parametrize("name", TOO_DEEP)
def test_lost_depth_is_refused(name):
    file, cause = TOO_DEEP[name]
    with pytest.raises(InvalidTensorError, match=cause):
        transom.Tensor(opened(file))


def test_converting_to_rgb_is_respected():
    file, want = SHOWN["clear palette"]
    assert_same(transom.Tensor(opened(file).convert("RGB")).numpy(), want[..., :3])


def test_a_truncated_file_says_so():
    with pytest.raises(InvalidTensorError, match="truncated"):
        transom.Tensor(opened(saved(RGB)[:-60]))
