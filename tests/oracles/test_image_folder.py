"""`Dataset(transform=)` against torchvision's ImageFolder, on the same files."""

import os
import pickle

import numpy as np
import pytest
from PIL import Image

import tonearm
from support.images import encode, textured
from support.records import dataset_of

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
v2 = pytest.importorskip("torchvision.transforms.v2")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("image_folder")
    forms = [("RGB", "JPEG"), ("L", "JPEG"), ("RGBA", "PNG"), ("P", "PNG"), ("CMYK", "JPEG")]
    for number in range(20):
        folder = root / "photos" / "train" / ["n10", "n9", "Cat", "ant"][number % 4]
        folder.mkdir(parents=True, exist_ok=True)
        mode, format = forms[number % 5]
        image = Image.fromarray(textured(30 + number, 50 - number, seed=number)).convert(mode)
        (folder / f"{number:02}.{format.lower()}").write_bytes(encode(image, format))
    tonearm.pack(root / "photos", root / "set")
    return root / "photos" / "train", root / "set"


def both(folders, **transforms):
    """Packing shuffles, so ours is put back in the order of the files."""
    theirs = torchvision.datasets.ImageFolder(folders[0], **transforms)
    ours = tonearm.Dataset(folders[1], "train", **transforms)
    stored = [os.path.basename(name.decode()) for name in ours.column("image/filename")]
    return ours.subset([stored.index(os.path.basename(path)) for path, _ in theirs.samples]), theirs


@pytest.mark.parametrize(
    ("library", "workers", "start"),
    [(v2, 0, None), (torchvision.transforms, 2, "fork"), (torchvision.transforms, 1, "spawn")],
)
def test_a_dataloader_gives_the_same_batches(folders, library, workers, start):
    steps = [library.RandomResizedCrop(16), library.ColorJitter(0.4, 0.4), library.PILToTensor()]
    ours, theirs = both(folders, transform=library.Compose(steps), target_transform=float)
    assert (ours.classes, ours.class_to_idx) == (theirs.classes, theirs.class_to_idx)
    assert ours.labels.tolist() == theirs.targets

    def epoch(data, start):
        torch.manual_seed(1)
        options = {"num_workers": workers, "multiprocessing_context": start}
        return list(torch.utils.data.DataLoader(data, 6, shuffle=True, **options))

    torch.testing.assert_close(epoch(ours, start), epoch(theirs, start and "fork"), rtol=0, atol=0)


def test_a_transform_can_be_set_later_as_on_a_split(folders):
    for data in both(folders):
        part, _ = torch.utils.data.random_split(data, [5, 15])
        part.dataset.transform = lambda image: image.mode
        assert [mode for mode, _ in part] == ["RGB"] * 5


def test_albumentations_transforms_are_taken_as_they_are(folders, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    albumentations = pytest.importorskip("albumentations", reason="is not among the test packages")
    steps = albumentations.Compose([albumentations.Resize(8, 8), albumentations.VerticalFlip(p=1)])
    ours, theirs = both(folders, transform=lambda image: steps(image=np.array(image))["image"])
    for _ in range(2):
        np.testing.assert_array_equal([one for one, _ in ours], [one for one, _ in theirs])
        ours.transform = steps


def test_albumentations_is_known_by_its_base_class(photos, photo_folder):
    base = type("BaseCompose", (), {"__module__": "albumentations.core.composition"})

    class Flip(base):
        def __call__(self, *, image):
            return {"image": image[::-1]}

    flipped = tonearm.Dataset(photo_folder, transform=Flip())
    np.testing.assert_array_equal(flipped[3][0], photos[3][0][::-1])


def test_what_pillow_cannot_hold_comes_as_an_array(photo_folder, tmp_path):
    assert tonearm.Dataset(photo_folder, channels=1, transform=lambda x: x.mode)[0][0] == "L"
    floats = textured(8, 9).astype(np.float32) / 7
    data = dataset_of(tmp_path, [floats], transform=torchvision.transforms.ToTensor())
    np.testing.assert_array_equal(data[0][0].permute(1, 2, 0), floats)


def test_samples_and_labels_are_as_stored(photos, photo_folder):
    data = tonearm.Dataset(photo_folder, transform=type, target_transform=str)
    assert pickle.loads(pickle.dumps(data.subset([7])))[0] == (Image.Image, "2")
    np.testing.assert_array_equal(data.sample(7)["image"], photos[7][0])
    np.testing.assert_array_equal(data.labels, photos.labels)


def test_joined_sets_keep_their_own_transforms(photo_folder):
    a, b = (
        tonearm.Dataset(photo_folder, transform=lambda _, name=name: name).subset([0, 1])
        for name in "ab"
    )
    joined = tonearm.concat([b, tonearm.concat([a, b])])
    assert "".join(name for name, _ in joined) == "bbaabb"
    assert joined.subset([2])[0] == ("a", 0)


def test_a_transform_is_never_silently_left_out(photo_folder):
    for name in ("transform", "target_transform"):
        with pytest.raises(tonearm.UsageError, match=f"without {name}="):
            tonearm.Loader(tonearm.Dataset(photo_folder, **{name: str}), 2)
    with pytest.raises(tonearm.UsageError, match="Compose"):
        tonearm.Dataset(photo_folder, transform=[v2.ToImage()])
