"""From label files in any format to a container: each image's split, frame and features."""

import csv
import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from tonearm._errors import TonearmError, UsageError, listing, option, printable, warn
from tonearm._image_formats import ImageForm
from tonearm._records.features import IMAGE_KEY, MASK_KEY, Example
from tonearm._schema.class_files import colour_map, parse_class_file
from tonearm._schema.class_map import ClassMap
from tonearm._schema.options import FolderOptions, ReadOptions
from tonearm._schema.schema import Declared, target_classes
from tonearm._sources.columns import Column, Features, Supplier
from tonearm._sources.labels import exports
from tonearm._sources.labels.box_table import read_box_tables
from tonearm._sources.labels.coco import read_coco
from tonearm._sources.labels.masks import Colour, Frame, MaskSupplier, Size, size_of_runs
from tonearm._sources.labels.matching import Images, Sidecar
from tonearm._sources.labels.objects import (
    ImageObjects,
    ObjectColumns,
    ObjectLayout,
    ObjectSet,
    numbered_from_one,
)
from tonearm._sources.labels.recognise import PIXEL_VALUES, Format, LabelFiles, recognise
from tonearm._sources.labels.tables import column_of, readings, stored_text
from tonearm._sources.labels.whole_image import read_label_tables
from tonearm._sources.labels.yolo import (
    CLASS_FILE,
    listed_lines,
    read_yolo,
    settings_near,
    yolo_splits,
)
from tonearm._sources.splits import canonical, exact_split
from tonearm._sources.tree import File, ImageFiles, Tree, folders_above
from tonearm._storage.places import read_text
from tonearm.targets import Mask, MultiLabel, Target, Values

# These store each class as a number, where the others write its name.
_NUMBERED_FORMATS = (Format.COCO, Format.YOLO, Format.MASKS)
_TASKS: dict[type, str] = {MultiLabel: "multilabel", Values: "regression"}


def read_labels(
    tree: Tree, paths: Sequence[Path | str], options: ReadOptions, packing: FolderOptions
) -> ImageFiles:
    wants_boxes = not (options.label_column or options.task)
    given = recognise(paths, tree, packing.leave_out, wants_boxes=wants_boxes)
    masks = [one.file for one in given.masks]
    excluded = {file.address for file in (*given.not_images, *masks)}
    names = [n for n in tree.images if tree.address(n) not in excluded] if excluded else tree.images
    images, is_table = Images(tree, names), given.format in (Format.TABLE, Format.CHOICES)
    inapplicable = {
        "order": is_table and packing.order,
        "label_column": not is_table and options.label_column,
        "task": not is_table and options.task,
        "group": not is_table and packing.group,
        "file_column": not (is_table or given.box_tables) and options.file_column,
        # These are always of the upright image.
        "keep_orientation": given.format is Format.YOLO and packing.keep_orientation,
        # Its categories give the ids and the names.
        "classes": given.format is Format.COCO and options.classes,
    }
    for name in (name for name, is_given in inapplicable.items() if is_given):
        raise UsageError(f"{option(name)} does not apply to {given.format.value}.")
    schema = options.schema if options.targets is None else None
    if schema and is_table and not options.task:
        tasks = (_TASKS.get(type(target)) for target in schema.targets.values())
        options = replace(options, task=next(filter(None, tasks), None))
    if schema and not options.classes and given.format not in _NUMBERED_FORMATS:
        # A label file may lack some of the classes, and must still give the others their numbers.
        classes = target_classes(schema.targets, "labels" if is_table else "objects")
        options = replace(options, classes=classes if classes.names else None)
    if not is_table:
        return _Annotations(images, given, options, packing).container()
    sheets = {
        file: [exports.label_studio_choices(file)]
        if given.format is Format.CHOICES
        else readings(file, file.text())
        for file, _ in given.files
    }
    return read_label_tables(images, sheets, options, packing)


class _Annotations:
    def __init__(
        self, images: Images, given: LabelFiles, options: ReadOptions, packing: FolderOptions
    ) -> None:
        self._images, self._given, self._options, self._packing = images, given, options, packing
        # The splits that lists give each image, by its position.
        self._listed: dict[int, set[str]] = {}
        self._read = [one.file for one in given.files]
        self._objects = None if given.format is Format.MASKS else self._read_objects()
        self._masks = self._pair_masks()
        if not images.claims:
            raise images.none_found(listing((one.file for one in given.files or given.masks), 2))

    def _read_objects(self) -> ObjectSet:
        given, images, classes = self._given, self._images, self._options.classes
        files = [one.file for one in given.files]
        match given.format:
            case Format.COCO:
                return read_coco(files, images)
            case Format.YOLO:
                settings = given.yamls or settings_near(given.files, wants_names=not classes)
                self._read += [one.file for one in settings]
                self._listed = yolo_splits(settings, images)
                return read_yolo(given.files, images, settings, classes)
            case Format.VOC:
                found = exports.read_sidecars(given.files, images, exports.voc_entry)
                self._listed = _image_sets(given.files, "Main", images)
            case Format.LABELME:
                found = exports.read_sidecars(given.files, images, exports.labelme_entry)
            case Format.CVAT:
                found = exports.read_lists(files, images, exports.cvat_entries)
            case Format.LABEL_STUDIO:
                found = exports.read_lists(files, images, exports.label_studio_entries)
            case Format.CREATE_ML:
                found = exports.read_lists(files, images, exports.create_ml_entries)
            case _:
                found = read_box_tables(given.box_tables, images, self._options.file_column)
        return numbered_from_one(found, classes)

    def _pair_masks(self) -> dict[int, Sidecar]:
        given, images = self._given, self._images
        if self._objects is None:
            self._listed = _image_sets(given.masks, "Segmentation", images)
            return images.paired(given.masks)
        if not (given.masks or given.spare_masks):
            return {}
        masked = Images(images.tree, images.names)
        pairs = masked.paired(given.masks or given.spare_masks)
        if not given.masks and (lacking := self._objects.images.keys() - pairs.keys()):
            if pairs:
                warn(
                    f"The class masks in {images.tree.place('')} are left out, since "
                    f"{len(lacking):,} of the annotated images have none. To read them in place of "
                    f"the objects, give their folder as {option('labels')}."
                )
            return {}
        images.omitted.rows_without_image += masked.omitted.rows_without_image
        for position in self._objects.images.keys() - pairs.keys():
            self._objects.images[position].problem = "it has no mask"
        return pairs

    def _members(self) -> dict[str, list[int]]:
        """An image that neither a list nor its folder gives a split is left out, if any has one."""
        images, order = self._images, self._packing.order
        splits = {position: split for position, (split, _) in sorted(images.claims.items())}
        ordered = _read_order(order, images) if order else {}
        if not any(ordered.values()) and not self._listed.keys().isdisjoint(splits):
            # Ultralytics takes a listed image with no file for a background.
            more = self._listed if self._given.format is Format.YOLO else {}
            chosen = {}
            for position in sorted({*splits, *more}):
                own = splits.get(position, "")
                listed = self._listed.get(position) or {own}
                # An image that is trained on must not also count as held out.
                usual = (
                    name for name in ("train", "validation", *sorted(listed)) if name in listed
                )
                chosen[position] = own if own in listed else next(usual)
            splits = {position: split for position, split in chosen.items() if split}
        members = defaultdict(list)
        for position in dict.fromkeys([*ordered, *splits]):
            if position in splits:
                members[ordered.get(position) or splits[position]].append(position)
        return members

    def container(self) -> ImageFiles:
        images, members = self._images, self._members()
        found = dict(self._objects.images if self._objects else {})
        positions = [position for own in members.values() for position in own]
        for position in (position for position in positions if position not in found):
            mask = self._masks.get(position)
            found[position] = ImageObjects(mask.file if mask else images.names[position])
        self._add_mask_sizes(found)
        forms = images.tree.forms([images.names[position] for position in positions])
        frames = _frames([found[p] for p in positions], forms, self._given.format, self._packing)
        frame_of = dict(zip(positions, frames, strict=True))
        layout = ObjectLayout(self._objects) if self._objects else None
        # A file of nothing but captions annotates no objects.
        has_captions = any(image.captions for image in found.values())
        layout = None if has_captions and layout and not layout.found.classes.count else layout
        targets: dict[str, Target] = {}
        if layout:
            targets["objects"] = layout.target(must_flip=self._options.targets is None)
        mask_classes, colours = self._mask_classes()
        if self._masks:
            targets["mask"] = Mask(MASK_KEY, classes=mask_classes.listed())
        shards = {}
        for split, own in members.items():
            features = _SplitFeatures([found[p] for p in own], [frame_of[p] for p in own])
            names = [images.names[position] for position in own]
            # A test split may have nothing but its images.
            if layout and any(position in images.claims for position in own):
                features.add_objects(layout, names)
            if self._masks:
                files = [self._masks[p].file if p in self._masks else None for p in own]
                features.add_masks(files, colours, frozenset(mask_classes.names))
            if has_captions:
                features.add_captions()
            shards[split] = images.tree.shard(names, features.finished())
        read = [*self._read, *(mask.file for mask in self._masks.values())]
        return ImageFiles(
            f"images and {self._given.format.value}",
            images.tree.place(""),
            shards,
            Declared(label=False, targets=targets, image_key=IMAGE_KEY, upright=True),
            images.left_out(members, read),
            kept_columns=["caption", "captions"] if has_captions else [],
        )

    def _add_mask_sizes(self, found: Mapping[int, ImageObjects]) -> None:
        """A mask's size says, as one that is written does, which way up the annotations are."""
        by_tree = defaultdict(list)
        for position, mask in self._masks.items():
            if position in found:
                by_tree[mask.file.tree].append((found[position], mask.file))
        for tree, pairs in by_tree.items():
            forms = tree.forms([file.name for _, file in pairs])
            for (image, file), form in zip(pairs, forms, strict=True):
                if form is None:
                    image.fail(file, "the mask cannot be decoded")
                elif image.size not in (None, form.upright_size):
                    image.fail(file, f"its size differs from the size given at {image.where}")
                else:
                    image.size, image.where = form.upright_size, file

    def _mask_classes(self) -> tuple[ClassMap, dict[Colour, int]]:
        """The caller's, or those of CVAT's labelmap.txt, Roboflow's _classes.csv or a list."""
        given = None if self._objects else self._options.classes
        found: ClassMap | None = None
        colours: dict[Colour, int] = {}
        for file in _files_near(self._masks.values()):
            name = file.base.lower()
            if name == "labelmap.txt" and (lines := colour_map(file.text())):
                found = ClassMap(name for name, _ in lines)
                numbers = given.matches(found) if given else {n: n for n in found.names}
                uses = Counter(colour for _, colour in lines)
                colours = {c: numbers[n] for n, (_, c) in enumerate(lines) if n in numbers}
                colours = {colour: n for colour, n in colours.items() if uses[colour] == 1}
            elif CLASS_FILE.fullmatch(name) or (
                name == "_classes.csv" and PIXEL_VALUES.match(file.text())
            ):
                found = given or parse_class_file(file.text(), file.path).classes
            if found:
                self._read.append(file)
                break
        return given or found or ClassMap(), colours


def _files_near(masks: Iterable[Sidecar]) -> list[File]:
    """Any labelmap.txt in or just above the masks' folders, and then the other files in them."""
    places = dict.fromkeys((file.tree, file.folder, top) for file, top in masks)
    own = dict.fromkeys(
        (tree, one)
        for tree, folder, top in places
        for one in folders_above(folder, folder.count("/") - top.count("/"))
    )
    above = dict.fromkeys((tree, one) for tree, folder in own for one in folders_above(folder, 2))
    maps = [File(tree, name) for tree, folder in above for name in tree.files_in(folder)]
    files = [File(tree, name) for tree, folder in own for name in tree.files_in(folder)]
    return [*(file for file in maps if file.base.lower() == "labelmap.txt"), *files]


def _frames(
    images: Sequence[ImageObjects],
    forms: Sequence[ImageForm | None],
    format: Format,
    packing: FolderOptions,
) -> list[Frame]:
    """Annotations are of the upright image, unless the sizes that they give show otherwise."""
    if packing.keep_orientation:
        forms = [form and form._replace(orientation=1) for form in forms]
    pairs = list(zip(images, forms, strict=True))
    # Only an image that lies on its side shows which way its tool went.
    shown = {
        image.size != form.upright_size
        for image, form in pairs
        if form and image.size in (form[:2], form.upright_size) and form[:2] != form.upright_size
    }
    frames = []
    for image, form in pairs:
        if form is None:
            image.problem = image.problem or "the image's header cannot be read"
            frames.append(Frame((1, 1)))
            continue
        stored, upright = (form.height, form.width), form.upright_size
        is_telling = image.size is not None and stored != upright
        if image.size not in (None, stored, upright):
            image.fail(image.where, _other_size(image.size or upright, upright))
        elif form.orientation != 1 and not is_telling and len(shown) > 1:
            image.fail(image.where, "nothing shows whether it allows for the image's EXIF rotation")
        is_of_stored = image.size == stored if is_telling else shown == {True}
        frames.append(Frame(stored, form.orientation) if is_of_stored else Frame(upright))
        for one in image.objects:
            if (size := size_of_runs(one.mask)) not in (None, frames[-1].size):
                image.fail(
                    one.where, f"its RLE's size is {size}, and the image's {frames[-1].size}"
                )
    return frames


def _other_size(given: Size, actual: Size) -> str:
    hint = ". Its width and height may be swapped" if given == actual[::-1] else ""
    return "it is for an image of {1}x{0}, but this one is {3}x{2}".format(*given, *actual) + hint


@dataclass
class _SplitFeatures:
    images: Sequence[ImageObjects]
    frames: Sequence[Frame]

    def __post_init__(self) -> None:
        sizes = np.array([f.size[:: -1 if f.orientation > 4 else 1] for f in self.frames])
        self._columns = {"image/height": Column.of_numbers(sizes[:, 0])}
        self._columns["image/width"] = Column.of_numbers(sizes[:, 1])
        self._suppliers: dict[str, Supplier] = {}

    def add_objects(self, layout: ObjectLayout, names: Sequence[str]) -> None:
        columns, supplier = ObjectColumns(layout, self.images, self.frames).columns()
        ids = (image.source_id or name for image, name in zip(self.images, names, strict=True))
        self._columns |= {**columns, "image/source_id": Column.of_strings([*map(stored_text, ids)])}
        self._suppliers |= dict.fromkeys(supplier.keys, supplier)

    def add_masks(
        self, files: Sequence[File | None], colours: Mapping[Colour, int], named: frozenset[int]
    ) -> None:
        self._suppliers[MASK_KEY] = MaskSupplier(files, self.frames, colours, named)
        self._columns["image/segmentation/class/format"] = column_of([[b"png"]] * len(files))
        self._columns["image/channels"] = column_of([[3]] * len(files))

    def add_captions(self) -> None:
        captions = [list(map(stored_text, image.captions)) for image in self.images]
        self._columns["caption"] = column_of([own[:1] or [b""] for own in captions])
        self._columns["captions"] = column_of(captions)

    def finished(self) -> Features:
        damage = {n: image.problem for n, image in enumerate(self.images) if image.problem}
        supplier = partial(_supply, self._suppliers) if self._suppliers else None
        return Features(self._columns, supplier, tuple(self._suppliers), damage)


def _supply(suppliers: Mapping[str, Supplier], position: int, key: str) -> Example:
    return suppliers[key](position, key)


def _image_sets(sidecars: Sequence[Sidecar], task: str, images: Images) -> dict[int, set[str]]:
    """From Pascal VOC's ImageSets/`task`, within or beside the folders of annotations."""
    listed: defaultdict[int, set[str]] = defaultdict(set)
    near = (
        (tree, above)
        for tree, folder in dict.fromkeys((file.tree, file.folder) for file, _ in sidecars)
        for above in folders_above(folder, 1)
    )
    for tree, above in dict.fromkeys(near):
        for inner in (f"ImageSets/{task}/", "ImageSets/"):
            files = [File(tree, name) for name in tree.files_in(above + inner)]
            # Files such as cat_train.txt are about one class, and are no splits.
            files = [file for file in files if file.suffix == "txt"]
            # CVAT's default subset has what was put in no other.
            rest = [file for file in files if file.stem == "default"]
            files = [file for file in files if exact_split(file.stem)]
            for file in sorted(files and files + rest, key=lambda file: file.stem == "trainval"):
                lines = listed_lines(file)
                found = images.namesakes([Sidecar(File(tree, f"{n}.txt"), "") for n in lines])
                for position in (own[0] for own in found if len(own) == 1):
                    if file.stem not in ("trainval", "default"):
                        listed[position].add(exact_split(file.stem))
                    elif position not in listed:
                        listed[position].add("train")
            if files:
                break
    return listed


def _read_order(path: Path, images: Images) -> dict[int, str]:
    """The split, or else "", of each image that is listed, by its position and in order."""
    positions = {unicodedata.normalize("NFC", name): n for n, name in enumerate(images.names)}
    rows = csv.DictReader(io.StringIO(read_text(path)), restval="")
    order: dict[int, str] = {}
    try:
        if "file" not in (rows.fieldnames or ()):
            raise TonearmError(f'{printable(path)} has no column with the heading "file".')
        for row in rows:
            where, split = f"{printable(path)}, line {rows.line_num}", row.get("split", "")
            if split and not re.fullmatch(r"\w[\w-]{0,63}", split):
                raise TonearmError(f"{where}: {split!r:.80} cannot be the name of a split.")
            name = unicodedata.normalize("NFC", row["file"]).removeprefix("./")
            # Images may have been deleted since the list was written.
            if (position := positions.get(name)) is None:
                continue
            if position in order:
                raise TonearmError(f"{where}: {name!r:.80} is listed already.")
            order[position] = canonical(split)
    except csv.Error as error:
        raise TonearmError(f"{printable(path)}, line {rows.line_num}: {error}.") from None
    if not order:
        raise TonearmError(
            f"{printable(path)} lists no image by its path within {images.tree.place('')}."
        )
    return order
