"""From a collection of new items to more shards of an existing set."""

from dataclasses import replace

from tonearm._dataset.locate.splits import UNNAMED
from tonearm._packing.append.existing import ExistingSet
from tonearm._packing.append.fitting import (
    require_same_annotations,
    with_same_classes,
    with_same_columns,
    with_same_task,
)
from tonearm._packing.append.repeats import RepeatFinder
from tonearm._packing.arrange import Arrangement, arrange
from tonearm._packing.items import Collection
from tonearm._packing.output import Output
from tonearm._packing.packer import Packer
from tonearm._packing.result import PackResult
from tonearm._packing.sources.collect import SourceOptions
from tonearm._packing.write.settings import PackSettings


def append_to(
    existing: ExistingSet,
    collection: Collection,
    options: SourceOptions,
    arrangement: Arrangement,
    settings: PackSettings,
    output: Output,
) -> PackResult:
    collection = with_same_columns(with_same_task(collection, existing), existing)
    contents = existing.read_contents(collection.group, collection.target_keys)
    collection = with_same_classes(collection, existing, contents, given=bool(options.classes))

    finder = RepeatFinder(
        contents, settings.converter(collection), settings.threads, collection.target_keys
    )
    has_labels = not collection.is_annotated
    parts = {s: finder.without_repeats(p, has_labels) for s, p in collection.parts.items()}
    is_for_train = "train" in existing.splits or arrangement.val_fraction
    if parts.keys() == {UNNAMED} and len(existing.splits) == 1 and not is_for_train:
        parts = {existing.splits[0]: parts[UNNAMED]}
    collection = replace(collection, parts=parts)
    parts = arrange(collection, arrangement, contents.split_of_group)

    packer = Packer(collection, settings, output, existing.manifest, existing.classes)
    framer = packer.framer
    require_same_annotations(parts, framer, collection, existing, contents, options.no_label)
    result = packer.run(parts)
    finder.warn()
    return replace(result, already_present=finder.repeats)
