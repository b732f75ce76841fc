"""Image files where they lie: in class folders, or with metadata, captions or annotations."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tonearm._errors import SchemaError, TonearmError, UsageError, listing, option
from tonearm._records.features import CAPTION_KEYS, IMAGE_KEY, LABEL_KEY, text_of
from tonearm._schema.class_map import MISSING, ClassMap, name_problem, tidy
from tonearm._schema.label import LabelSpec
from tonearm._schema.options import FolderOptions, ReadOptions
from tonearm._schema.schema import Declared
from tonearm._sources.binary import open_binary
from tonearm._sources.columns import Column, Features
from tonearm._sources.finding import shards_among
from tonearm._sources.labels.annotated import read_labels
from tonearm._sources.labels.matching import split_of_folder
from tonearm._sources.labels.recognise import has_masks_among_images, label_files
from tonearm._sources.labels.tables import column_of, metadata_rows, stored_text, typed_feature
from tonearm._sources.labels.yolo import looks_like_yolo, read_data_yaml
from tonearm._sources.manifest import packed_splits
from tonearm._sources.recognition import are_illustrations
from tonearm._sources.source import Container, Omissions
from tonearm._sources.splits import UNNAMED, exact_split, split_named_in
from tonearm._sources.tree import File, Folder, ImageFiles, Tree, by_split, folders_of
from tonearm._storage.places import local_path
from tonearm._storage.store_errors import without_secrets

_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_EXPORTED = re.compile(r"labels/.+/.+\.txt|annotations/instances_.+\.json|annotations\.xml")
_CAPTION_SUFFIXES = (".txt", ".caption")
_UNLABELLED = Declared(label=False, targets={}, image_key=IMAGE_KEY, upright=True)


def open_local(path: Path, options: ReadOptions, packing: FolderOptions) -> Container | None:
    """None unless it is a folder of images, or holds MNIST's or CIFAR's files."""
    if not path.is_dir():
        return open_binary([path])
    tree = Folder.listed(path, packing.leave_out)
    others = [path / name for name in tree.others]
    if not tree.images:
        return None if shards_among(others) else open_binary(others)
    if not options.labels and (_holds_records(tree) or are_illustrations(tree)):
        return None
    return open_tree(tree, options, packing)


def _holds_records(tree: Folder) -> bool:
    """Not if they are a packed set in a subfolder, or lie beside folders of images."""
    if len(tree.image_folders.keys() - {""}) > 1:
        return False
    # Captions and annotations may be as many as the images, and are not worth opening.
    names = (name for name in tree.others if not name.endswith((".txt", ".xml", ".caption")))
    records = shards_among([tree.root / name for name in names])
    packed = packed_splits(records)
    return any(path not in packed or path.parent == tree.root for path in records)


def open_tree(tree: Tree, options: ReadOptions, packing: FolderOptions) -> Container:
    """For a tree that holds images."""
    own = unquote(without_secrets(str(tree.root)))
    paths: Sequence[Path | str] = [
        "" if isinstance(path, str) and unquote(path) == own else local_path(path, option("labels"))
        for path in options.labels
    ]
    if not paths and tree.others:
        paths = _declared_labels(tree, options)
    if paths:
        return read_labels(tree, paths, options, packing)
    for name in ("file_column", "label_column", "task"):
        if getattr(options, name) not in (None, "classification"):
            raise UsageError(f"{option(name)} needs a label file, given as {option('labels')}.")
    return _ClassFolders(tree, options).container()


def _declared_labels(tree: Tree, options: ReadOptions) -> Sequence[Path | str]:
    """The folder of a data.yaml, or the metadata files whose columns the caller has chosen."""
    near_top = [File(tree, name) for name in tree.others if name.count("/") < 2]
    if options.task or options.label_column:
        return [file.path for file in _metadata_files(tree)]
    if options.label is not False and any(file.suffix in ("yaml", "yml") for file in near_top):
        texts = [name for name in tree.others if name.lower().endswith(".txt") and "/" in name]
        for file in filter(read_data_yaml, near_top if texts else ()):
            return [file.folder if any(name.startswith(file.folder) for name in texts) else ""]
    return []


def _metadata_files(tree: Tree) -> list[File]:
    return [File(tree, name) for name in tree.others if name.rpartition("/")[2] in _METADATA]


def loose_files(paths: Sequence[Path]) -> Container:
    shard = Folder(Path("/")).shard([str(path.absolute())[1:] for path in paths], Features())
    return ImageFiles("image files", listing(paths, 3), {UNNAMED: shard}, _UNLABELLED)


class _ClassFolders:
    def __init__(self, tree: Tree, options: ReadOptions) -> None:
        self._tree, self._options = tree, options
        self._is_labelled = options.label is not False
        given = options.classes
        if self._is_labelled and not given and has_masks_among_images(tree):
            raise self._unread("masks", {"labels": str(tree.root)})
        self._groups = by_split(tree, lambda top: bool(given and given.find(top) is not None))
        self._read: set[str] = set()
        self._omitted = Omissions()
        # For each feature, the values of each image that has any.
        self._features = self._captions() | self._metadata()

    def _unread(self, what: object, *suggestions: Mapping[str, Any]) -> SchemaError:
        return SchemaError(
            f"Beside its images, {self._tree.place('')} holds {what}, which may label them.",
            [*suggestions, {"label": False}],
        )

    def container(self) -> ImageFiles:
        tree = self._tree
        texts = self._label_texts()
        distinct = set().union(*texts.values()) - {""}
        classes, numbers = self._numbered(distinct)
        declared = _UNLABELLED
        if "objects/bbox" in self._features:
            declared = replace(declared, targets=None, box_format="xywh")
        are_classes = len(distinct) > 1 and (
            self._options.classes or not _is_export(tree, distinct)
        )
        if self._is_labelled and not are_classes and (error := self._unread_labels(distinct)):
            declared = replace(declared, label_error=error)
        elif distinct:
            declared = replace(declared, label=LabelSpec(LABEL_KEY), classes=classes)
        elif any(key.lower() not in CAPTION_KEYS and "/" not in key for key in self._features):
            # As in a table, a column may be the label by convention, or be offered as it.
            declared = replace(declared, label=None)
        shards, used = {}, 0
        for split, (_, names) in self._groups.items():
            labels = list(map((numbers | {"": MISSING}).__getitem__, texts[split]))
            # An image that lies loose beside class folders has no place among them.
            if any(texts[split]) and not all(texts[split]):
                names = [name for name, text in zip(names, texts[split], strict=True) if text]
                labels = [numbers[text] for text in texts[split] if text]
            columns = {LABEL_KEY: Column.of_numbers(labels)} if distinct else {}
            for key, values in self._features.items():
                columns[key] = column_of([values.get(name, ()) for name in names])
            shards[split] = tree.shard(names, Features(columns))
            self._groups[split], used = ("", names), used + len(names)
        if used < len(tree.images):
            kept = {name for _, names in self._groups.values() for name in names}
            self._omitted.images_without_label = [name for name in tree.images if name not in kept]
        # An empty class is no class, which moves the numbers of those after it.
        unread = (name for name in tree.others if name not in self._read)
        self._omitted.other_files = [*tree.empty_folders, *unread]
        kind = "class folders" if distinct else "images with no labels"
        return ImageFiles(
            kind, tree.place(""), shards, declared, self._omitted, None, list(self._features)
        )

    def _label_texts(self) -> dict[str, list[str]]:
        """For each image, the "label" of its metadata, or else the name of its class folder."""
        if self._is_labelled and "label" in self._features:
            labels = self._features.pop("label")
            if any(len(values) > 1 for values in labels.values()):
                problem = "Some images have several labels in the metadata."
                raise SchemaError(problem, [{"task": "multilabel"}, {"label": False}])
            texts = {name: _as_text(values[0]) for name, values in labels.items() if values}
            return {s: [texts.get(n, "") for n in names] for s, (_, names) in self._groups.items()}
        found: dict[str, list[str]] = {}
        for split, (top, names) in self._groups.items():
            found[split] = []
            for folder, place in folders_of(names).items():
                text = folder.removeprefix(top).partition("/")[0] if self._is_labelled else ""
                found[split] += [text] * (place.stop - place.start)
        known = set(map(tidy, set(found.get("train", ())))) - {""}
        for split, tops in found.items():
            if known and (own := set(map(tidy, set(tops))) - {""}) and known.isdisjoint(own):
                raise SchemaError(
                    f"In {self._tree.place('')}, the {split} split's folders "
                    f"({listing(sorted(own), 3)}) match none of the training classes "
                    f"({listing(sorted(known), 3)}). Sort its images into the same class folders, "
                    "or put them directly in the split's folder to give them no labels."
                )
        return found

    def _numbered(self, texts: set[str]) -> tuple[ClassMap, dict[str, int]]:
        for text in texts:
            if problem := name_problem(tidy(text)):
                raise TonearmError(f"The class {text!r:.60} cannot be used: {problem}.")
        return ClassMap.of_labels(texts, self._options.classes)

    def _unread_labels(self, tops: set[str]) -> SchemaError | None:
        """For images that are in no class folders."""
        tree = self._tree
        inside = label_files((name for name in tree.others if name not in self._read), tree)
        if inside:
            is_alone = len(inside) == 1 and isinstance(tree.root, Path)
            path = tree.root / inside[0] if is_alone else tree.root
            return self._unread(listing(inside, 3), {"labels": str(path)})
        if len(folders := tree.image_folders) == 2 and isinstance(tree.root, Path):
            own, other = sorted(folders, key=lambda folder: folder.lower() != "images/")
            stems = [{File(tree, n).stem for n in tree.images[folders[f]]} for f in (own, other)]
            if own.lower() == "images/" and stems[1] <= stems[0]:
                return self._unread(
                    f"their namesakes in {other}", {"labels": str(tree.root / other)}
                )
        if isinstance(tree, Folder) and (split := exact_split(tree.root.absolute().name)):
            beside = (File(tree, name) for name in label_files(tree.files_in("../"), tree))
            for file in (file for file in beside if split_named_in(file.stem) == split):
                return self._unread(f"no labels, but there is {file}", {"labels": str(file)})
        if len(tops) > 1 and "images" in map(str.lower, tops):
            return SchemaError(
                f"In {tree.place('')}, the folders {listing(sorted(tops), 4)} may not be classes. "
                "If they are masks, give each one its image's name.",
                [{"label": False}, {"classes": sorted(tops)}],
            )
        return None

    def _captions(self) -> dict[str, dict[str, Sequence[Any]]]:
        """From x.txt beside x.jpg, as diffusion trainers keep them."""
        tree = self._tree
        named = (name for name in tree.others if name.lower().endswith(_CAPTION_SUFFIXES))
        texts = {name.rpartition(".")[0]: name for name in named}
        pairs = {}
        for image in tree.images if texts else ():
            if name := texts.get(image) or texts.get(image.rpartition(".")[0]):
                pairs[image] = name
        captions = {image: File(tree, name).text() for image, name in pairs.items()}
        filled = [text for text in captions.values() if text.strip()]
        if 2 * sum(map(looks_like_yolo, filled)) >= len(filled):
            return {}
        self._read.update(pairs.values())
        return {"txt": {n: (stored_text(captions.get(n, "").strip()),) for n in tree.images}}

    def _metadata(self) -> dict[str, dict[str, Sequence[Any]]]:
        """Hugging Face's: a row for each image, whose file_name leads from the file's folder."""
        features: dict[str, dict[str, Any]] = {}
        files = _metadata_files(self._tree)
        present = set(self._tree.images if files else ())
        for file in files:
            if (rows := metadata_rows(file)) is None:
                continue
            self._read.add(file.name)
            for row in rows:
                written = str(row.pop("file_name")).replace("\\", "/")
                if (name := posixpath.normpath(file.folder + written)) not in present:
                    self._omitted.rows_without_image.append(written)
                    continue
                for key, value in row.items():
                    if features.setdefault(key, {}).setdefault(name, value) != value:
                        raise TonearmError(
                            f"{file} has two rows for {written!r:.80}, which differ."
                        )
        are_cells = all(file.suffix == "csv" for file in files)
        return {k: typed_feature(k, values, are_cells=are_cells) for k, values in features.items()}


def _is_export(tree: Tree, folders: set[str]) -> bool:
    """Whether it is laid out as annotation tools do, whose folders are no classes."""
    names = {name.lower() for name in folders}
    return (
        all(map(split_of_folder, names - {"default"}))
        or not names.isdisjoint(("images", "jpegimages"))
        or any(map(_EXPORTED.fullmatch, tree.others))
    )


def _as_text(value: Any) -> str:
    return text_of(value) if isinstance(value, bytes) else "" if value != value else str(value)
