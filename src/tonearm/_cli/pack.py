"""`tonearm pack`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import tonearm
from tonearm._cli import options
from tonearm._errors import LeftOutWarning

_COLUMN = "The label file's column of {}: a heading, or a number from 1."
_SEVERAL = " For several columns, their headings with commas between."


@options.sharing("skip_bad", "threads", *options.PIXELS, *options.LABELS)
def pack(
    source: Annotated[
        str, typer.Argument(help="A folder of images, MNIST or CIFAR files, or TFRecords.")
    ],
    out: Annotated[str, typer.Argument(help="The folder to write, or a URL in a bucket.")],
    labels: Annotated[
        list[Path] | None,
        typer.Option(
            help="A CSV, TSV, text or JSON file of names and labels. Or annotations: COCO's JSON, "
            "a CSV of boxes, or a folder of VOC's XML, YOLO's text files or masks. May be repeated."
        ),
    ] = None,
    file_column: Annotated[str | None, typer.Option(help=_COLUMN.format("file names"))] = None,
    label_column: Annotated[
        str | None, typer.Option(help=_COLUMN.format("labels") + _SEVERAL)
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(help="multilabel or regression, if --labels is not one class a picture."),
    ] = None,
    classes: Annotated[
        Path | None, typer.Option(help="A file of class names: id:name lines, or a name a line.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="The split to pack, or the name for a source with one.")
    ] = None,
    val_fraction: Annotated[
        float | None, typer.Option(help="The share of each training class to hold out.")
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(
            help="A column or feature, such as a patient, whose equal values share a split.",
            metavar="COLUMN",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides the order and what is held out.")] = 0,
    order: Annotated[
        Path | None,
        typer.Option(help="With annotations, a CSV of split and file to follow, not shuffle."),
    ] = None,
    keep_orientation: Annotated[
        bool, typer.Option("--keep-orientation", help="Do not turn pictures upright by their EXIF.")
    ] = False,
    layout: Annotated[
        str, typer.Option(help="slim keeps the image files. raw and scene store pixels.")
    ] = "slim",
    max_side: Annotated[
        int | None, typer.Option(help="Shrink larger images to this longer side.")
    ] = None,
    quality: Annotated[
        int | None, typer.Option(help="Store images as JPEG of this quality, from 1 to 100.")
    ] = None,
    shards: Annotated[
        int | None, typer.Option(help="Shards in each split. By default, about 128 MB each.")
    ] = None,
    gzip: Annotated[bool, typer.Option("--gzip", help="Compress the shards.")] = False,
    index: Annotated[bool, typer.Option("--index", help="Write index files for DALI.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a set that tonearm packed in OUT.")
    ] = False,
    append: Annotated[
        bool, typer.Option("--append", help="Add to the set in OUT. Its records stay as they are.")
    ] = False,
    ray: Annotated[
        bool, typer.Option("--ray", help="Write the shards in parallel Ray tasks.")
    ] = False,
    **flags: Any,
) -> None:
    """Write labelled images as shuffled TFRecord shards that any reader accepts."""
    # The summary says it in full.
    warnings.simplefilter("ignore", LeftOutWarning)
    options.call(tonearm.pack, locals())
