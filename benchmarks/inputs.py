"""Reading the user's images. TensorFlow's environment imports this, so it needs only Pillow."""

import io
import random
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"}
PHOTO_COUNT = 250
SMALL_COUNT = 50_000


def images_under(folder: Path) -> list[Path]:
    found = sorted(
        path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES and path.is_file()
    )
    if not found:
        raise SystemExit(f"There are no images in {folder} or its subfolders.")
    return found


def photos_in(folder: Path) -> list[Path]:
    """Evenly spaced among the folder's images, which are repeated if they are too few."""
    found = images_under(folder)
    return [found[number * len(found) // PHOTO_COUNT] for number in range(PHOTO_COUNT)]


def jpeg_of(photo: Path) -> bytes:
    """The file itself, unless it is of a kind that some peer cannot read."""
    with Image.open(photo) as image:
        if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
            return photo.read_bytes()
    return encoded(photo, "JPEG", quality=90)


def encoded(photo: Path, format: str, **options: object) -> bytes:
    Image.open(photo).convert("RGB").save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def distinct_copy(file: bytes, number: int) -> bytes:
    """A JPEG or WebP with the same pixels, which a comment or a last chunk makes another file."""
    if file.startswith(b"RIFF"):
        body = file[8:] + b"NOTE\x08\0\0\0%08d" % number
        return b"RIFF" + len(body).to_bytes(4, "little") + body
    return file[:2] + b"\xff\xfe\x00\x0a%08d" % number + file[2:]


def small_images(cifar: Path | None, photos: list[Path]) -> Iterator[tuple[Image.Image, int]]:
    """CIFAR-10's training images and labels, or as many 32 × 32 crops of the photos."""
    if cifar:
        for label, folder in enumerate(
            sorted(path for path in cifar.glob("train/*") if path.is_dir())
        ):
            for path in images_under(folder):
                yield Image.open(path).convert("RGB"), label
        return
    rng = random.Random(0)
    for number, photo in enumerate(photos):
        shrunk = Image.open(photo).convert("RGB").resize((96, 96))
        for _ in range(SMALL_COUNT // len(photos)):
            left, top = rng.randint(0, 64), rng.randint(0, 64)
            yield shrunk.crop((left, top, left + 32, top + 32)), number % 10
