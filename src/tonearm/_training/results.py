"""What train, evaluate and predict return. `str()` of each is what its command prints."""

from dataclasses import dataclass

from tonearm._errors import counted, printable


@dataclass(frozen=True)
class EpochResult:
    """`loss`, `top1` and `top3` are the validation's, and None where there is none."""

    epoch: int
    train_loss: float
    train_top1: float
    train_top3: float
    loss: float | None
    top1: float | None
    top3: float | None
    images_per_second: float
    # The share of the training time that was spent waiting for data.
    data_wait: float
    seconds: float

    def __str__(self) -> str:
        text = (
            f"loss {self.train_loss:.3f}  top-1 {self.train_top1:.1%}  "
            f"top-3 {self.train_top3:.1%}  "
            f"{self.images_per_second:,.0f} images/s  waiting {self.data_wait:.1%}"
        )
        if self.top1 is None:
            return text
        held_out = f"loss {self.loss:.3f}  top-1 {self.top1:.1%}  top-3 {self.top3:.1%}"
        return f"{text}  | held out: {held_out}"


@dataclass(frozen=True)
class TrainResult:
    """`top1`, `top3` and `loss` are the last validation's."""

    out: str
    model: str
    recipe: str
    eval_recipe: str
    epochs: int
    validation_split: str | None
    top1: float | None
    top3: float | None
    loss: float | None
    best_epoch: int
    best_top1: float | None
    history: list[EpochResult]

    def __str__(self) -> str:
        length = counted(self.epochs, "epoch")
        text = f"Trained {self.model} for {length} into {printable(self.out)}"
        if self.top1 is None:
            return f"{text}, with no validation."
        return (
            f"{text}\n  on {self.validation_split}: top-1 {self.top1:.2%}, top-3 {self.top3:.2%}; "
            f"best top-1 {self.best_top1:.2%}, after epoch {self.best_epoch}"
        )


@dataclass(frozen=True)
class ClassResult:
    """`label` is in the model's numbering."""

    label: int
    name: str
    count: int
    top1: float


@dataclass(frozen=True)
class EvalResult:
    count: int
    top1: float
    top3: float
    top5: float
    loss: float
    split: str | None
    model: str
    recipe: str
    # How the records' labels were matched to the model's outputs.
    label_matching: str
    per_class: list[ClassResult]
    skipped: list[int]

    def __str__(self) -> str:
        where = f" of the {self.split} split" if self.split else ""
        skipped = f"; {len(self.skipped):,} skipped" if self.skipped else ""
        lines = [
            f"top-1 {self.top1:.2%}  top-3 {self.top3:.2%}  top-5 {self.top5:.2%}  "
            f"loss {self.loss:.4f}",
            f"  records  {self.count:,}{where}{skipped}",
            f"  model    {self.model}",
            f"  recipe   {self.recipe}",
            f"  labels   {self.label_matching}",
        ]
        shown = self.per_class
        if len(shown) > 20:
            shown = sorted(shown, key=lambda entry: entry.top1)[:10]
            lines.append(f"The 10 weakest of {len(self.per_class):,} classes:")
        lines += [f"  {c.top1:7.1%} of {c.count:<7,} {c.name}" for c in shown]
        return "\n".join(map(printable, lines))


@dataclass(frozen=True)
class Prediction:
    """The likeliest classes first. `id` is the chosen feature, else a file name or the index."""

    index: int
    id: str
    labels: list[int]
    classes: list[str]
    probabilities: list[float]

    def __str__(self) -> str:
        top = ", ".join(
            f"{n} {p:.1%}" for n, p in zip(self.classes, self.probabilities, strict=True)
        )
        return printable(f"{self.id}: {top}")


@dataclass(frozen=True)
class PredictResult:
    count: int
    model: str
    recipe: str
    predictions: list[Prediction]
    skipped: list[int]

    def __str__(self) -> str:
        return "\n".join(map(str, self.predictions))
