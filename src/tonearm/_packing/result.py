"""What a pack did."""

from dataclasses import dataclass, field

from rich.filesize import decimal

from tonearm._errors import counted, listing, printable


@dataclass(frozen=True)
class PackResult:
    """What `pack` wrote and left out. `str(result)` is the summary that `tonearm pack` prints.

    After an append, `splits`, `classes`, `shards` and `bytes` describe the whole dataset.

    Attributes:
        out: The output folder or URL.
        source_kind: The kind of source that was recognised, in words.
        layout: The layout of the records.
        splits: The number of records in each split.
        classes: The class names, where `classes[label]` is that label's name. Among the classes of
            objects, an unused number has the name "".
        shards: The shards' file names.
        bytes: The total size of the shards.
        unlabelled: How many records have no label.
        converted: How many images were converted from another format.
        turned_upright: How many images were rotated according to their EXIF orientation.
        shrunk: How many images were shrunk to `max_side`.
        first_frame_only: How many images had several frames, of which only the first was kept.
        bad: The images that `on_error="skip"` left out, as a dict from name to problem.
        images_without_label: The images that were left out because no label file mentions them.
        rows_without_image: The label rows or annotations whose image was not found.
        other_files: The files that are not images, and the empty folders.
        objects: The total number of objects in all the records.
        task: "multilabel", "regression", or None for one class for each image.
        values: The keys of the features that hold regression targets.
        kept_columns: The keys of the features that hold the label file's other columns.
        added: After an append, the number of records that each split gained.
        already_present: After an append, the images that were left out because the dataset already
            had them.
    """

    out: str
    source_kind: str
    layout: str
    splits: dict[str, int]
    classes: list[str] | None
    shards: list[str]
    bytes: int
    unlabelled: int = 0
    converted: int = 0
    turned_upright: int = 0
    shrunk: int = 0
    first_frame_only: int = 0
    bad: dict[str, str] = field(default_factory=dict)
    images_without_label: list[str] = field(default_factory=list)
    rows_without_image: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    objects: int = 0
    task: str | None = None
    values: list[str] = field(default_factory=list)
    kept_columns: list[str] = field(default_factory=list)
    added: dict[str, int] | None = None
    already_present: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        added = self.added or {}
        rows = [
            (split, f"{count:,} ({added[split]:,} new)" if split in added else f"{count:,}")
            for split, count in self.splits.items()
        ]
        if self.objects:
            rows.append(("objects", f"{self.objects:,}"))
        if self.task:
            rows.append(("task", self.task))
        if names := [name for name in self.classes or [] if name]:
            rows.append(("classes", f"{len(names):,}: {listing(names, 10)}"))
        for what, keys in (("values", self.values), ("other columns", self.kept_columns)):
            if keys:
                rows.append((what, f"{len(keys):,}: {listing(keys, 10)}"))
        rows.append(
            ("shards", f"{len(self.shards):,} in the {self.layout} layout, {decimal(self.bytes)}")
        )
        counts = {
            "with no label": self.unlabelled,
            "converted from other formats": self.converted,
            "turned upright": self.turned_upright,
            "shrunk": self.shrunk,
            "first frame only": self.first_frame_only,
        }
        rows += [(what, f"{count:,}") for what, count in counts.items() if count]
        total = sum(self.splits.values())
        lines = [f"Packed {total:,} images from {self.source_kind} into {printable(self.out)}"]
        if self.added is not None:
            new = counted(sum(added.values()), "image")
            lines = [f"Added {new} from {self.source_kind} to {printable(self.out)}"]
        lines += _aligned(rows)

        left_out = {
            "images that the set has already": self.already_present,
            "images with no label": self.images_without_label,
            "rows with no image": self.rows_without_image,
            "other files, and empty folders": self.other_files,
        }
        rows = [(what, f"{len(n):,}: {listing(n, 5)}") for what, n in left_out.items() if n]
        if self.bad:
            rows.append(("bad images", f"{len(self.bad):,}:"))
        if rows:
            lines += ["Left out", *_aligned(rows)]
        return "\n".join(lines + [f"    {line}" for line in describe_bad(self.bad)])


def describe_bad(bad: dict[str, str]) -> list[str]:
    return [printable(f"{name}: {problem}") for name, problem in bad.items()]


def _aligned(rows: list[tuple[str, str]]) -> list[str]:
    width = max(len(heading) for heading, _ in rows)
    return [f"  {heading:<{width}}  {text}" for heading, text in rows]
