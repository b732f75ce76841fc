import numpy as np
import pytest

import tonearm
from tonearm import targets


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("order", [None, lambda epoch: [4, 0, 4, 2]])
def test_a_position_finds_the_image_in_a_subset(photos, shuffle, order):
    fold = photos.subset(range(44, 0, -3)).subset([9, 2, 5, 2, 7, 0])
    assert fold.indices.tolist() == [17, 38, 29, 38, 23, 44]
    fields = ("image", "label", "index", "position")
    seen = []
    for (image,), (label,), (index,), (position,) in tonearm.Loader(
        fold, 1, fields=fields, shuffle=shuffle, order=order
    ):
        np.testing.assert_array_equal(image, fold[position][0])
        np.testing.assert_array_equal(image, photos[index][0])
        assert (label, index) == (fold.labels[position], fold.indices[position])
        seen.append(position)
    assert sorted(seen) == sorted(order(0) if order else range(6))


def test_in_a_whole_set_the_two_are_the_same(photos):
    assert photos.indices.tolist() == list(range(45))
    for indices, positions in tonearm.Loader(photos, 8, shuffle=True, fields=("index", "position")):
        np.testing.assert_array_equal(indices, positions, strict=True)


def test_indices_cannot_be_changed(photos):
    with pytest.raises(ValueError, match="read-only"):
        photos.subset([3, 4]).indices[0] = 7


def test_a_view_or_a_target_called_position_keeps_its_name(photos, photo_folder):
    images, _ = next(iter(tonearm.Loader(photos, 2, {"position": "resize(4)"})))
    assert images.shape == (2, 4, 4, 3)
    data = tonearm.Dataset(photo_folder, targets={"position": targets.Values("pair")})
    (pairs,) = next(iter(tonearm.Loader(data, 2, fields=("position",))))
    assert pairs.tolist() == [[0, 0], [1, -1]]
