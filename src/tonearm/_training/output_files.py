"""The CSV and NumPy files that evaluate and predict write."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tonearm._dataset.split import Split
from tonearm._errors import UsageError, listing, option, printable, unwritable, writing
from tonearm._files import csv_cell, replacing
from tonearm._records.features import FILENAME_KEYS, Numbers
from tonearm._sources.archive import MemberShard
from tonearm._sources.columns import FileShard
from tonearm._sources.series import PathLike
from tonearm._storage.places import local_path
from tonearm._training.metrics import Floats
from tonearm._training.results import Prediction
from tonearm._training.tasks import MultiLabelTask, RegressionTask, Task

_REPLACEABLE = {
    "predictions": (".csv",),
    "embeddings": (".npy",),
    "report": (".html", ".htm"),
}


def output_path(path: PathLike | None, name: str) -> Path | None:
    """Checked before the work, so that hours of it are not lost to a wrong path."""
    if path is None:
        return None
    chosen = local_path(path, option(name))
    # With the name forgotten, a shell's glob puts the first photo in its place.
    if chosen.is_dir() or (chosen.exists() and chosen.suffix.lower() not in _REPLACEABLE[name]):
        raise UsageError(
            f"{option(name)} names the file to write, and {printable(chosen)} exists and is of "
            f"another kind. Give a name that ends in {_REPLACEABLE[name][0]}."
        )
    with writing(chosen):
        chosen.parent.mkdir(parents=True, exist_ok=True)
    return chosen


@contextmanager
def csv_file(path: Path, header: Iterable[str]) -> Iterator[Callable[[Iterable[object]], None]]:
    """Gives a function that writes a row."""
    try:
        with replacing(path) as file:
            text = io.TextIOWrapper(
                file, "utf-8", "backslashreplace", newline="", write_through=True
            )
            writer = csv.writer(text, lineterminator="\n")

            def write(row: Iterable[object]) -> None:
                writer.writerow(map(_cell, row))

            write(header)
            yield write
            text.detach()
    except OSError as error:
        # The caller may be reading records meanwhile, and their failure is not this file's.
        if error.filename != str(path):
            raise
        raise unwritable(path, error) from error


def _cell(value: object) -> str:
    return csv_cell(f"{value:.6g}" if isinstance(value, float) else value)


class RecordNames:
    """What a row calls each record: the feature `key`, or else its file's path or stored name."""

    def __init__(self, split: Split, key: str | None = None, paths: Sequence[str] = ()) -> None:
        """`paths` are those of loose files, as the user wrote them."""
        self._source, self._paths = split.source, paths
        # The stored name of such a file lacks its folder, and so is seldom unique.
        self._are_files = not key and all(
            isinstance(shard, FileShard | MemberShard) for shard in split.source.shards
        )
        keys = [key] if key else [one for one in FILENAME_KEYS if one in split.features]
        # What a loader must give for them.
        self.fields = [] if self._are_files else [f"feature:{one}" for one in keys[:1]]
        self.exist = self._are_files or bool(keys)

    def of(self, records: Numbers, stored: Sequence[Any]) -> list[str]:
        """`stored` has a batch's values of `fields`."""
        if not self._are_files:
            return list(map(_as_text, stored[0])) if stored else [""] * len(records)
        if self._paths:
            return [self._paths[record] for record in records.tolist()]
        return list(map(self._path_of, records.tolist()))

    def _path_of(self, record: int) -> str:
        shard, position = self._source.shard_of(record)
        place = shard.location(position)
        return str(place.filename if isinstance(shard, MemberShard) else place.shard)


def _as_text(value: Any) -> str:
    if isinstance(value, list | np.ndarray):
        return " ".join(map(_as_text, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


@contextmanager
def npy_file(path: Path) -> Iterator[Callable[[Floats], None]]:
    """Gives a function that adds N×D rows."""
    try:
        with replacing(path) as file:
            count = 0

            def write(rows: Floats) -> None:
                nonlocal count
                count += len(rows)
                # NumPy pads its header so that the first dimension can grow in place.
                header = {"descr": "<f4", "fortran_order": False, "shape": (count, rows.shape[1])}
                file.seek(0)
                np.lib.format.write_array_header_1_0(file, header)
                file.seek(0, 2)
                file.write(rows.astype("<f4").tobytes())

            yield write
    except OSError as error:
        # The caller is reading records meanwhile, and their failure is not this file's.
        if error.filename != str(path):
            raise
        raise unwritable(path, error) from error


Columns: TypeAlias = str | Sequence[str] | Mapping[str, str]

# A multi-label model predicts each class that has at least this probability.
THRESHOLD = 0.5
_TRACE = ("index", "shard", "record")


class Row(NamedTuple):
    key: str
    prediction: Prediction
    # Every output's probability or value.
    outputs: Floats


Cell: TypeAlias = Callable[[Row], object]
Column: TypeAlias = tuple[str, Cell]

_OF_THE_RECORD: dict[str, Cell] = {
    "id": lambda row: row.key,
    "name": lambda row: PurePosixPath(row.key).name,
    "stem": lambda row: PurePosixPath(row.key).stem,
    "index": lambda row: row.prediction.index,
    "shard": lambda row: row.prediction.shard or "",
    "record": lambda row: "" if row.prediction.record is None else row.prediction.record,
}


class ColumnChoices:
    """What a model of this task, with outputs of these names, can put in a column."""

    def __init__(self, task: Task, names: list[str]) -> None:
        self._is_regression = isinstance(task, RegressionTask)
        self._outputs = [(name, self._output(number)) for number, name in enumerate(names)]
        self._of_the_answer = _answer_cells(task, names)
        if self._is_regression and len(names) == 1:
            self._of_the_answer = {"prediction": self._output(0)}

    def usual(self, key_name: str, every_output: bool) -> list[Column]:
        answer = (
            self._outputs if every_output or self._is_regression else self._of_the_answer.items()
        )
        return [(key_name, _OF_THE_RECORD["id"]), *answer]

    def traced(self, columns: list[Column]) -> list[Column]:
        """With those columns added that say where each record is."""
        taken = {name for name, _ in columns}
        return [*columns, *((name, _OF_THE_RECORD[name]) for name in _TRACE if name not in taken)]

    def named(self, columns: Columns, has_id_feature: bool) -> list[Column]:
        outputs = dict(self._outputs)
        known = outputs | _OF_THE_RECORD | self._of_the_answer
        entries = _entries(columns, outputs)
        # In a submission of two columns, the second is the answer, whatever it is called.
        answer = self._of_the_answer.get("class") or self._of_the_answer.get("prediction")
        chosen = []
        for position, (name, content) in enumerate(entries):
            if content is not None:
                cell = known.get(content)
            elif position == 0 and (name == "id" or name not in known):
                cell = _OF_THE_RECORD["id"] if has_id_feature else _file_name_cell(name)
            else:
                cell = outputs.get(name) or known.get(name)
                cell = cell or (answer if position == 1 and len(entries) == 2 else None)
            if cell is None:
                words = listing([*_OF_THE_RECORD, *self._of_the_answer])
                raise UsageError(
                    f"{option('columns')}: nothing called {content or name!r} can fill a column. "
                    f"Write {printable(name)}=WHAT, where WHAT is one of {words}, or one of the "
                    f"model's outputs: {listing(outputs, 8)}."
                )
            chosen.append((name, cell))
        return chosen

    def _output(self, number: int) -> Cell:
        # A float32 is written with all its digits, and a float with six.
        kind = np.float32 if self._is_regression else float
        return lambda row: kind(row.outputs[number])


def _file_name_cell(column: str) -> Cell:
    """A competition knows an image by its file's name, wherever the user keeps the file."""
    paths: dict[str, str] = {}

    def file_name(row: Row) -> str:
        name = PurePosixPath(row.key).name
        if (other := paths.setdefault(name, row.key)) != row.key:
            raise UsageError(
                f"{printable(other)} and {printable(row.key)} have the same name. For the column "
                f"to hold whole paths, write {printable(column)}=id in {option('columns')}."
            )
        return name

    return file_name


def _answer_cells(task: Task, names: list[str]) -> dict[str, Cell]:
    if isinstance(task, RegressionTask) or not names:
        return {}
    if not isinstance(task, MultiLabelTask):
        return {
            "prediction": lambda row: row.prediction.labels[0],
            "class": lambda row: row.prediction.classes[0],
            "confidence": lambda row: row.prediction.probabilities[0],
        }
    separator = "|" if any(" " in name for name in names) else " "

    def chosen(row: Row) -> list[int]:
        return np.flatnonzero(row.outputs >= THRESHOLD).tolist()

    return {
        "prediction": lambda row: " ".join(map(str, chosen(row))),
        "class": lambda row: separator.join(names[label] for label in chosen(row)),
    }


def _entries(columns: Columns, outputs: Mapping[str, Cell]) -> list[tuple[str, str | None]]:
    """Each column's name, and its content if that is given."""
    if isinstance(columns, Mapping):
        entries: list[tuple[str, str | None]] = [(str(n), str(c)) for n, c in columns.items()]
    else:
        if isinstance(columns, str):
            # As a sample submission's first line has it, perhaps with a byte order mark.
            lines = columns.strip().removeprefix("\ufeff").splitlines()
            columns = [word for line in csv.reader(lines, skipinitialspace=True) for word in line]
        entries = []
        for word in (str(word).strip() for word in columns):
            name, equals, content = word.partition("=")
            has_content = equals and word not in outputs
            entries.append((name.strip(), content.strip()) if has_content else (word, None))
    if len(entries) < 2:
        raise UsageError(
            f"{option('columns')} takes two names or more, with commas between them, such as "
            "id,label."
        )
    return entries
