"""What a command was asked to read, and opening each split of it as far as it will open."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tonearm._dataset.opening import open_container, open_split, report_omissions
from tonearm._dataset.split import Split
from tonearm._dataset.targets.binding import reader_of, targets_of
from tonearm._errors import (
    OnError,
    RecordError,
    SchemaError,
    TonearmError,
    UsageError,
    options,
    spelling,
)
from tonearm._schema.options import ReadOptions, read_options
from tonearm._sources.source import MAX_BYTES_TO_READ_FOR_LABELS, Container, Source
from tonearm._sources.splits import in_usual_order
from tonearm._storage.store_errors import without_secrets

# One suggestion may uncover the next question, but never many.
_MAX_SUGGESTIONS_TAKEN = 8
# These decide what a container holds, and so are the same for all its splits.
_OF_CONTAINER = ("labels", "file_column", "label_column", "task")


@dataclass(frozen=True)
class Request:
    data: Sequence[str]
    # Dataset's keyword arguments.
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def given(self, **arguments: Any) -> "Request":
        return Request(self.data, {**self.arguments, **arguments})

    def without(self, *names: str) -> "Request":
        return Request(self.data, {n: v for n, v in self.arguments.items() if n not in names})

    @property
    def options(self) -> ReadOptions:
        return read_options(self.arguments)

    def container(self) -> Container:
        return open_container(self.data, self.options, self.arguments.get("storage_options"))

    def split_names(self, container: Container) -> list[str]:
        chosen = self.arguments.get("split")
        return list(container.splits) if chosen is None else [container.choose(chosen)]

    def main_split(self, container: Container) -> str:
        return in_usual_order(self.split_names(container))[0]

    def splits(self, *, only_main: bool = False) -> list[Split]:
        """As a Dataset opens them, for a command whose result must rest on no suggestion."""
        container, reading = self.container(), self.options
        names = [self.main_split(container)] if only_main else self.split_names(container)
        opened = [open_split(container, name, reading) for name in names]
        report_omissions(container, reading.on_error)
        return opened

    @property
    def _shown_data(self) -> list[str]:
        """Elsewhere than on the web, a question mark is part of a pattern."""
        is_web = re.compile("https?://", re.IGNORECASE).match
        return [without_secrets(item) if is_web(item) else item for item in self.data]

    def as_command(self, name: str, *after: object) -> str:
        """With the same data and flags, but for storage options, which may be secret."""
        with spelling(flags=True):
            flags = options(**self.without("storage_options").arguments)
        return f"tonearm {name} {shlex.join([*self._shown_data, *map(str, after)])} {flags}".strip()

    def as_python(self, function: str) -> str:
        source = self._shown_data[0] if len(self.data) == 1 else self._shown_data
        with spelling(flags=False):
            keywords = options(**self.without("storage_options").arguments)
        return f"tonearm.{function}({', '.join(filter(None, [repr(source), keywords]))})"


@dataclass
class Opened:
    """One split. Records that are no images still have a `source`, and `refusal` says why."""

    # As the container knows it.
    key: str
    container: Container
    source: Source
    # With the suggestions that were taken, and the errors that made them.
    request: Request
    questions: list[SchemaError]
    split: Split | None = None
    refusal: TonearmError | None = None
    # Why its labels, or else their names, cannot be read.
    label_error: TonearmError | None = None
    # What no record shows, such as a missing shard or the lost end of an archive.
    loss: TonearmError | None = None

    @property
    def name(self) -> str:
        return self.key or "all"

    @property
    def in_words(self) -> str:
        return f"the {self.key} split" if self.key else "the data"

    @property
    def notes(self) -> list[str]:
        return [
            f"{question.problem} Going on with {options(**question.suggestions[0])}"
            for question in self.questions
        ]

    def has_assumed(self, argument: str) -> bool:
        return any(argument in question.suggestions[0] for question in self.questions)


class Opener:
    """Takes the best suggestion of each SchemaError. Bad records are left for the tools to list."""

    def __init__(self, request: Request, *, thorough: bool = False) -> None:
        """Unless it is `thorough`, it makes no long pass over the records to find the classes."""
        self._thorough = thorough
        self._containers: dict[str, Container] = {}
        self._loss: TonearmError | None = None
        self._request = request.given(on_error=OnError.SKIP_QUIETLY)
        # A wrong argument is an error here, and not a reason why the records are no images.
        _ = request.options
        self._questions: list[SchemaError] = []
        _take_suggestions(self._container, self._request, self._questions)
        self._main = self._open(None)
        for question in self._main.questions[len(self._questions) :]:
            if question.suggestions[0].keys() & {*_OF_CONTAINER}:
                self._questions.append(question)

    def main_split(self) -> Opened:
        return self._main

    def splits(self) -> list[Opened]:
        names = self._request.split_names(self._main.container)
        return [self._main if name == self._main.key else self._open(name) for name in names]

    def _container(self, request: Request) -> Container:
        identity = repr([request.arguments.get(name) for name in (*_OF_CONTAINER, "classes")])
        if identity not in self._containers:
            try:
                self._containers[identity] = request.without("on_error").container()
            except UsageError:
                raise
            except TonearmError as error:
                self._containers[identity], self._loss = request.container(), error
        return self._containers[identity]

    def _loss_in(self, split: Split) -> TonearmError | None:
        try:
            split.container.open(split.key, OnError.RAISE)
        except TonearmError as error:
            return self._loss if isinstance(error, RecordError) else error
        return self._loss

    def _open(self, name: str | None) -> Opened:
        """In three steps. What a step took is forgotten if it leads nowhere."""
        tried: list[tuple[Request, Split]] = []

        def images(request: Request) -> Split:
            if not tried or tried[-1][0] != request:
                container = self._container(request)
                key = request.main_split(container) if name is None else name
                tried.append((request, open_split(container, key, request.options)))
            return tried[-1][1]

        def labels(request: Request) -> None:
            split = images(request)
            split.require_label()
            keys = split.labels.keys
            if self._thorough or split.source.is_quick_to_read(keys, MAX_BYTES_TO_READ_FOR_LABELS):
                _ = split.classes

        def targets(request: Request) -> None:
            split = images(request)
            for target in targets_of(split):
                try:
                    reader_of(split, target).described()
                except TonearmError as error:
                    # ReadableTargets says what is wrong with one that was only found.
                    if split.options.targets or getattr(error, "suggestions", None):
                        raise

        questions = list(self._questions)
        try:
            _take_suggestions(images, self._request, questions)
        except TonearmError as error:
            return self._refused(name, error)
        label_error = None
        try:
            _take_suggestions(labels, self._request, questions)
        except TonearmError as error:
            label_error = error
        try:
            _take_suggestions(targets, self._request, questions)
        except TonearmError:
            if self._request.arguments.get("targets"):
                raise
        request = _with_suggestions(self._request, questions)
        split = images(request)
        try:
            split.require_label()
        except TonearmError:
            split = split.without_label()
        opened = Opened(
            split.key, split.container, split.source, request.without("on_error"), questions
        )
        return replace(opened, split=split, label_error=label_error, loss=self._loss_in(split))

    def _refused(self, name: str | None, error: TonearmError) -> Opened:
        request = _with_suggestions(self._request, self._questions)
        container = self._container(request)
        key = request.main_split(container) if name is None else name
        try:
            source = container.open(key, OnError.SKIP_QUIETLY)
        except TonearmError as deeper:
            is_alone = len(request.split_names(container)) == 1
            if isinstance(deeper, UsageError) or (is_alone and not isinstance(deeper, RecordError)):
                raise deeper from None
            source = Source([])
        request = request.without("on_error")
        return Opened(key, container, source, request, [], refusal=error, loss=self._loss)


def _with_suggestions(request: Request, questions: Sequence[SchemaError]) -> Request:
    for question in questions:
        request = request.given(**question.suggestions[0])
    return request


def _take_suggestions(
    step: Callable[[Request], object], request: Request, questions: list[SchemaError]
) -> None:
    """Adds to `questions` those whose answers let `step` succeed. If none do, it raises."""
    asked: list[SchemaError] = []
    while True:
        try:
            step(_with_suggestions(request, [*questions, *asked]))
        except TonearmError as error:
            is_new = len(asked) < _MAX_SUGGESTIONS_TAKEN and str(error) not in map(str, asked)
            if not (isinstance(error, SchemaError) and error.suggestions and is_new):
                raise (asked[0] if asked else error) from None
            asked.append(error)
        else:
            questions += asked
            return


def spread(count: int, most: int) -> list[int]:
    """One from each of `most` equal stretches, at places that follow no period in the data."""
    ends = np.linspace(0, count, min(most, count) + 1).round()
    places = np.arange(len(ends) - 1) * 0.6180339887498949 % 1
    return (ends[:-1] + places * np.diff(ends)).astype(int).tolist()  # type: ignore[no-any-return]


def affordable(source: Source, max_bytes: int, max_records: int) -> int:
    """How many of its records fit within both limits."""
    return max(min(max_bytes * len(source) // max(source.nbytes, 1), max_records), 3)
