"""Image files with their annotations, and which way up those are."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Protocol

from PIL import ExifTags, Image

from tonearm._image_formats import SUFFIXES
from tonearm._packing.annotations.doubts import Sign
from tonearm._packing.files import FileItems
from tonearm._packing.geometry import NO_TURN, Reshaping, Size, Turn
from tonearm._packing.items import Annotated, BadAnnotation, Item

_ENOUGH_WITNESSES = 20


class Annotation(Protocol):
    @property
    def where(self) -> str:
        """How the user would find it."""

    def stated_size(self) -> Size | None:
        """The size of the image that it was made for."""

    def features(self, reshaping: Reshaping) -> Annotated:
        """`reshaping` starts from that image."""


class ObjectsWithMask:
    """The objects and the class mask of one image."""

    def __init__(self, objects: Callable[[], Annotation], mask: Callable[[], Annotation]) -> None:
        self._objects, self._mask = objects(), mask()
        self.where = self._mask.where

    def stated_size(self) -> Size | None:
        size = self._mask.stated_size()
        if self._objects.stated_size() not in (None, size):
            raise BadAnnotation(
                f"{self.where}: its size differs from the size given at {self._objects.where}"
            )
        return size

    def features(self, reshaping: Reshaping) -> Annotated:
        objects, mask = self._objects.features(reshaping), self._mask.features(reshaping)
        return Annotated(
            objects.features | mask.features, objects.signs | mask.signs, objects.objects
        )


class AnnotatedItems:
    """Each of `annotations` is called when its image is packed.

    `always_upright` is for a format whose own tools apply the EXIF orientation.
    """

    def __init__(
        self,
        files: FileItems,
        annotations: Mapping[int, Callable[[], Annotation]],
        problems: Mapping[int, str],
        always_upright: bool,
    ) -> None:
        self._files = files
        self._annotations = annotations
        self._problems = problems
        self._always_upright = always_upright

    def load(self, positions: Sequence[int]) -> list[Item | str]:
        items = self._files.load(positions)
        for index, (position, item) in enumerate(zip(positions, items, strict=True)):
            if position in self._problems:
                items[index] = self._problems[position]
            elif isinstance(item, Item):
                items[index] = item._replace(annotate=partial(self._annotate, position))
        return items

    def describe(self, position: int) -> str:
        return self._files.describe(position)

    def _annotate(self, position: int, reshaping: Reshaping) -> Annotated:
        annotation = self._annotations[position]()
        stated = annotation.stated_size()
        stored, upright = reshaping.before, reshaping.resize.before
        if stated and stated not in (stored, upright):
            hint = ". Its width and height may be swapped" if stated == stored[::-1] else ""
            raise BadAnnotation(
                f"{annotation.where}: it is for an image of {stated[1]}x{stated[0]}, but this one "
                f"is {upright[1]}x{upright[0]}{hint}"
            )
        is_of_stored: bool | None
        if reshaping.turn == NO_TURN or self._always_upright:
            is_of_stored = False
        elif stated and stored != upright:
            is_of_stored = stated == stored
        else:
            is_of_stored = self._others_are_of_stored
        made = annotation.features(reshaping if is_of_stored else reshaping._replace(turn=NO_TURN))
        if is_of_stored is None:
            made.signs[Sign.TURN_UNSETTLED] = annotation.where
        return made

    @cached_property
    def _others_are_of_stored(self) -> bool | None:
        """What the images that lie on their sides show, if there are any and they agree."""
        verdicts: list[bool] = []
        for position in sorted(self._annotations.keys() - self._problems.keys()):
            # A damaged file is reported when its own turn comes.
            with suppress(Exception):
                stored, upright = _sizes_in_header(self._files.describe(position))
                if upright != stored:
                    stated = self._annotations[position]().stated_size()
                    if stated in (stored, upright):
                        verdicts.append(stated == stored)
            if len(verdicts) == _ENOUGH_WITNESSES:
                break
        return verdicts[0] if len(set(verdicts)) == 1 else None


def _sizes_in_header(path: str) -> tuple[Size, Size]:
    """As stored, and upright."""
    with Image.open(path, formats=list(SUFFIXES)) as image:
        size = image.height, image.width
        turned = Turn.of_orientation(image.getexif().get(ExifTags.Base.Orientation, 1)).size(size)
        # Pillow turns a TIFF itself.
        return (turned, size) if image.format == "TIFF" else (size, turned)
