"""From arranged items to a published set: its shards, its schema and its files of class names."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tonearm._errors import TonearmError, UsageError, counted, listing, option
from tonearm._packing.append import ExistingSet
from tonearm._packing.collect import Collection, task_of
from tonearm._packing.convert import Converter
from tonearm._packing.items import class_key, classes_of
from tonearm._packing.output import Output
from tonearm._packing.records import Framer, PackTally, RecordMaker, image_layout
from tonearm._packing.result import PackResult, describe_bad
from tonearm._packing.shards import PackSettings, ShardWriter, write_here, write_on_ray
from tonearm._progress import progress_bar
from tonearm._records.features import OBJECT_LABEL_KEY, TAG_IDS_KEY, TAG_NAMES_KEY, Numbers
from tonearm._schema.class_files import BACKGROUND, LABEL_MAP_FILE, NAMES_FILE
from tonearm._schema.class_map import ClassMap, name_problem
from tonearm._schema.image import ImageSpec
from tonearm._schema.label import LabelSpec
from tonearm._schema.options import ReadOptions
from tonearm._schema.schema import Schema
from tonearm._sources.manifest import LAYOUTS, Manifest, ShardEntry
from tonearm._sources.source import Omissions
from tonearm._storage.places import publishing
from tonearm.targets import Mask, Objects


class Packer:
    def __init__(
        self,
        collection: Collection,
        settings: PackSettings,
        reading: ReadOptions,
        output: Output,
        existing: ExistingSet | None,
    ) -> None:
        self._collection, self._settings, self._reading = collection, settings, reading
        self._output, self._existing = output, existing
        converter = Converter(settings.layout != "slim", settings.max_side, settings.quality)
        maker, skips = RecordMaker(settings.layout, collection), reading.on_error.skips
        self.framer = Framer(collection.items(), converter, maker, settings.threads, skips)
        self._task, self._values = task_of(collection.targets, collection.classes is not None)
        self._tally = PackTally()

    def run(self, splits: Mapping[str, Numbers], omitted: Omissions) -> PackResult:
        earlier = self._existing.manifest if self._existing else None
        self._tally.bad |= omitted.bad
        if earlier and not splits:
            self._require_good([], earlier)
            return self._result(earlier.shards, [], omitted)
        class_files = _class_files(self._collection)
        if self._existing and class_files == _class_files(self._existing.collection):
            class_files = {}
        self._output.require_free(list(class_files))
        append = (earlier.appends or 0) + 1 if earlier else 0
        keys = (TAG_IDS_KEY,) if self._task == "multilabel" else self._values
        writer = ShardWriter(self._output.staging, self._settings, append, keys)
        with progress_bar("Packing", sum(map(len, splits.values()))) as advance:
            write = write_on_ray if self._settings.ray else write_here
            shards = write(splits, self.framer, writer, self._tally, advance)
        self._require_good(shards, earlier)
        for name, content in class_files.items():
            with publishing(self._output.staging / name) as file:
                file.write(content)
        indexes = [name for shard in shards for name in writer.side_files(shard.name)]
        settings = self._settings
        manifest = Manifest(settings.layout, shards, [*class_files, *indexes], self._schema())
        manifest = replace(
            manifest,
            group=self._collection.group,
            max_side=settings.max_side,
            quality=settings.quality,
        )
        if earlier:
            manifest = replace(
                earlier,
                shards=earlier.shards + shards,
                side_files=list(dict.fromkeys(earlier.side_files + manifest.side_files)),
                schema=manifest.schema,
                task=None,
                appends=append,
                added=[*indexes, *(shard.name for shard in shards), *class_files],
            )
        self._output.publish(manifest)
        return self._result(manifest.shards, shards if earlier else None, omitted)

    def _require_good(self, shards: list[ShardEntry], earlier: Manifest | None) -> None:
        bad, skips = dict(sorted(self._tally.bad.items())), self._reading.on_error.skips
        if bad and not (skips and (earlier or any(shard.records for shard in shards))):
            advice = (
                "" if skips else f"\nFix or remove these, or pass {option('on_error', 'skip')}."
            )
            listed = "".join(f"\n  {line}" for line in describe_bad(bad))
            raise TonearmError(
                f"Nothing was written, since {counted(len(bad), 'image')} cannot be used:"
                f"{listed}{advice}"
            )

    def _schema(self) -> Schema:
        collection, key = self._collection, LAYOUTS[self._settings.layout][-1]
        splits = [part.split for part in collection.parts if part.split]
        candidates = (key for split in splits for key in split.labels.candidates)
        label = None if collection.classes is None else LabelSpec(key)
        return Schema(
            self._image(),
            label,
            collection.classes or ClassMap(),
            collection.targets,
            () if label else tuple(dict.fromkeys(candidates)),
        )

    def _image(self) -> ImageSpec:
        tally, layout = self._tally, self._settings.layout
        types = {dtype for dtype, _, _ in tally.pixels.forms}
        if layout != "slim" and "uint8" in types and len(types) > 1:
            raise UsageError(
                f"The images have several types ({listing(sorted(types))}), and the {layout} "
                f"layout holds one. Pass {option('layout', 'slim')}."
            )
        old = self._existing.image if self._existing else None
        has_raw = tally.has_raw or bool(old and old.dtype_key)
        stored = replace(image_layout(layout, has_raw=has_raw), has_alpha=tally.has_raw_alpha)
        image = tally.pixels.applied(stored)
        if old:
            return self._fitted(image, old)
        # What the source declares, or was told, about showing its pixels still holds.
        for split in (part.split for part in self._collection.parts[:1] if part.split):
            own, declared = split.image, split.container.declared(split.key).image
            if (declared or split.options.schema) and own.dtype == image.dtype:
                image = own.stored_as(image)
            image = replace(split.options, channels=None, dtype=None).applied(image)
        return replace(self._reading, dtype=None).applied(image)

    def _fitted(self, new: ImageSpec, old: ImageSpec) -> ImageSpec:
        """The set's records must go on reading as they did, and the new ones lose nothing."""
        pixels, (black, white) = self._tally.pixels, old.value_range or (-math.inf, math.inf)
        slack = (white - black) / 20
        # A 16-bit file counts as reaching 65,535, whatever it holds.
        is_within = (old.dtype == "uint16" and pixels.high == 65535) or (
            black - slack <= pixels.low and pixels.high <= white + slack
        )
        has_other_bands = (new.every_band or old.every_band) and new.bands != old.bands
        has_other_bands = has_other_bands or (new.every_band and not old.every_band)
        if pixels.forms and (new.dtype != old.dtype or has_other_bands or not is_within):
            ours, theirs = (
                f"{counted(one.bands, 'band')} of {one.dtype} in the range {one.value_range}"
                for one in (new, old)
            )
            raise UsageError(f"The new images have {ours}, but the set's have {theirs}.")
        return replace(old.stored_as(new), has_alpha=old.has_alpha or new.has_alpha)

    def _result(
        self, shards: list[ShardEntry], added: list[ShardEntry] | None, omitted: Omissions
    ) -> PackResult:
        collection = self._collection
        names = (collection.classes or ClassMap()).listed()
        for target in collection.targets.values():
            if names is None and (classes := classes_of(target)).names:
                spare = [""] * classes.count if isinstance(target, Objects) else classes.captions()
                names = [classes.names.get(n, spare[n]) for n in range(classes.count)]
        counts: Mapping[str, Any] = self._tally.counts
        return PackResult(
            str(self._output.folder),
            collection.kind,
            self._settings.layout,
            _records_by_split(shards),
            names and list(map(str, names)),
            [shard.name for shard in shards],
            sum(shard.bytes for shard in shards),
            **counts,
            bad=dict(sorted(self._tally.bad.items())),
            images_without_label=omitted.images_without_label,
            rows_without_image=omitted.rows_without_image,
            other_files=omitted.other_files,
            task=self._task,
            values=list(self._values),
            kept_columns=collection.kept_columns,
            added=None if added is None else _records_by_split(added),
        )


def _records_by_split(shards: list[ShardEntry]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for shard in shards:
        counts[shard.split] += shard.records
    return dict(counts)


def _class_files(collection: Collection) -> dict[str, bytes]:
    """For other readers, since tonearm's own has the manifest."""
    files = {}
    if collection.classes and collection.classes.names:
        files[NAMES_FILE] = _lines(collection.classes, "{}:{}\n")
    for target in collection.targets.values():
        key = target.key if isinstance(target, Mask) else class_key(target)
        if not key or not (classes := classes_of(target)).names:
            continue
        if key == OBJECT_LABEL_KEY:
            files[LABEL_MAP_FILE] = _label_map(classes)
        elif isinstance(target, Mask) and len(collection.targets) == 1 and not files:
            files[NAMES_FILE] = _lines(classes, "{}:{}\n")
        else:
            # As TensorFlow Datasets names one feature's classes.
            name = re.sub(r"[^\w-]", ".", TAG_NAMES_KEY if key == TAG_IDS_KEY else key).strip(".")
            files[f"{name}.{NAMES_FILE}"] = _lines(ClassMap(map(str, classes.captions())), "{1}\n")
    return files


def _checked_names(classes: ClassMap) -> Mapping[int, str]:
    for number, name in classes.names.items():
        if problem := name_problem(name):
            raise TonearmError(f"Class {number} cannot be called {name!r:.60}: {problem}.")
    return classes.names


def _lines(classes: ClassMap, form: str) -> bytes:
    return "".join(form.format(*entry) for entry in _checked_names(classes).items()).encode()


def _label_map(classes: ClassMap) -> bytes:
    """In the form that TensorFlow's Object Detection API reads."""

    def quoted(name: str) -> str:
        return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'

    items = []
    for number, name in _checked_names(classes).items():
        fields = [f"id: {number}", f"name: {quoted(name)}"]
        if number == 0 and name != BACKGROUND:
            # The API refuses a map in which 0 has any other name.
            fields[1:] = [f"name: {quoted(BACKGROUND)}", f"display_name: {quoted(name)}"]
        items.append("item {\n" + "".join(f"  {field}\n" for field in fields) + "}\n")
    return "".join(items).encode()
