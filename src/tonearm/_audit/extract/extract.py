"""`tonearm extract`."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tonearm import _native
from tonearm._audit.decoding import for_each_record
from tonearm._audit.extract.annotations import AnnotationWriter, EncodedTargets, chosen_targets
from tonearm._audit.extract.files import OutputFolder, UniqueNames
from tonearm._audit.extract.images import ImageFile, ImageFiles
from tonearm._audit.new_folder import new_folder, require_unused
from tonearm._audit.problems import Problem, is_damage
from tonearm._dataset.locate.sources import Located, shards_by_split
from tonearm._dataset.split import Split, open_split
from tonearm._dataset.target_keys import keys_in
from tonearm._errors import RecordError, counted, option, printable, warn
from tonearm._failures import Failure
from tonearm._records.faults import failure_of
from tonearm._records.features import Numbers
from tonearm._schema.options import ReadOptions
from tonearm._sources.tfrecord import TFRecordSource
from tonearm.targets import Mask, Paired

_TOP = Path()


@dataclass(frozen=True)
class Extraction:
    out: str
    splits: dict[str, int]
    skipped: list[Problem]
    # The records whose image was written without its annotations.
    unannotated: list[Problem] = field(default_factory=list)
    # For a set with objects or masks, the command that packs it again.
    pack_command: str | None = None

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.splits.items())
        skipped = f" Left out {len(self.skipped):,}." if self.skipped else ""
        total = sum(self.splits.values())
        lines = [*map(str, self.skipped), *map(str, self.unannotated)]
        lines.append(f"Wrote {total:,} images to {printable(self.out)} ({counts}).{skipped}")
        if self.pack_command:
            lines += ["To pack them again with their annotations:", printable(self.pack_command)]
        return "\n".join(lines)


def extract(source: Located, out: Path, chosen: str | None, options: ReadOptions) -> Extraction:
    """The images go to the same places whether or not there are annotations to write too."""
    require_unused(out)
    present = [chosen] if chosen else list(shards_by_split(source))
    opened = [open_split(source, name, options) for name in present]
    unnamed = "all"
    while unnamed in present:
        unnamed += "_"
    splits = {split.name or unnamed: split for split in opened}
    with new_folder(out) as staging:
        extractor = _Extractor(splits, OutputFolder(staging, out))
        counts = {title: extractor.write_split(title) for title in splits}
        command = extractor.finish()
    return Extraction(str(out), counts, extractor.skipped, extractor.unannotated, command)


class _Extractor:
    def __init__(self, splits: dict[str, Split], folder: OutputFolder) -> None:
        self.skipped: list[Problem] = []
        self.unannotated: list[Problem] = []
        self._splits = splits
        self._folder = folder
        self._labels = {title: split.read_labels() for title, split in splits.items()}
        self._targets = {
            title: chosen_targets(split, self._has_labels(title)) for title, split in splits.items()
        }
        targets = [target for own in self._targets.values() for target in own.values()]
        self._names = UniqueNames(distinct_stems=any(isinstance(t, Mask | Paired) for t in targets))
        self._annotations = None
        if targets:
            title, split = next(iter(splits.items()))
            top = splits if len(splits) > 1 else _class_names(split, self._labels[title]).values()
            self._annotations = AnnotationWriter(splits, self._targets, folder, top)

    def _has_labels(self, title: str) -> bool:
        return bool((self._labels[title] >= 0).any())

    def write_split(self, title: str) -> int:
        """Returns the number of images."""
        split, labels, names = self._splits[title], self._labels[title], self._names
        home = names.claim(_TOP, title) if len(self._splits) > 1 else _TOP
        folders = {n: names.claim(home, name) for n, name in _class_names(split, labels).items()}
        read, written = partial(self._read, title, ImageFiles(split)), 0
        for record, outcome in for_each_record("Extracting", split.source, read):
            if isinstance(outcome, RecordError):
                self._skip(split, record, outcome, home)
                continue
            image, targets = outcome
            path = names.claim(folders.get(int(labels[record]), home), image.stem, image.suffix)
            self._folder.write(path, image.content)
            written += 1
            if isinstance(targets, RecordError):
                self._skip_annotations(split, record, targets)
            elif self._annotations and targets:
                self._annotations.add(title, path, targets)
        return written

    def _read(
        self, title: str, images: ImageFiles, record: int
    ) -> tuple[ImageFile, EncodedTargets | RecordError | None]:
        example = self._splits[title].source.example(record)
        image = images.read(record, example)
        if self._annotations is None:
            return image, None
        try:
            return image, self._annotations.encode(title, record, example, image.content)
        except RecordError as error:
            return image, error.with_traceback(None)

    def _skip(self, split: Split, record: int, error: RecordError, home: Path) -> None:
        table, failure = split.source, failure_of(error)
        if not split.options.on_error.skips:
            advice = f"With {option('on_error', 'skip')}, it is written out as a record."
            raise error if is_damage(failure) else table.error(record, failure, advice)
        problem = Problem.of(table, record, failure, "damage")
        if not is_damage(failure):
            path = self._names.claim(home, f"{record:08d}", ".tfrecord")
            self._folder.write(path, _as_record(table, record))
            problem = replace(problem, problem=f"{failure}. It is kept whole in {path.name}")
        self.skipped.append(problem)

    def _skip_annotations(self, split: Split, record: int, error: RecordError) -> None:
        """A bad target stops only a caller who asked for it."""
        if split.options.targets is not None and not split.options.on_error.skips:
            raise error
        self.unannotated.append(Problem.of(split.source, record, failure_of(error), "image"))

    def finish(self) -> str | None:
        """Returns the command that packs the annotations again, if there is one."""
        if self._annotations is None:
            return None
        if self.unannotated:
            warn(
                f"{counted(len(self.unannotated), 'image')} had to be written without "
                "annotations, and will be left out of a new pack."
            )
        command = self._annotations.finish()
        if command and any(map(self._has_own_labels, self._splits)):
            warn(
                "The images' own labels are kept as class folders, but `tonearm pack` leaves "
                "them out when it packs annotations."
            )
        return command

    def _has_own_labels(self, title: str) -> bool:
        """Rather than the label of each image's only object."""
        label = self._splits[title].schema.label
        taken = {key for target in self._targets[title].values() for key in keys_in(target)}
        return label is not None and label.key not in taken and self._has_labels(title)


def _class_names(split: Split, labels: Numbers) -> dict[int, str]:
    """In label order, so that classes whose names collide get the same folders in every split."""
    classes = split.classes.names or []
    numbers = sorted({*range(len(classes)), *labels[labels >= 0].tolist()})
    return {n: classes[n] if n < len(classes) else str(n) for n in numbers}


def _as_record(table: TFRecordSource, record: int) -> bytes:
    """For a sound record that cannot be made into an image file."""
    try:
        return _native.frame(table.read(record))
    except Failure as failure:
        raise table.error(
            record, failure, ("The record may be undamaged, so nothing was written.")
        ) from None
