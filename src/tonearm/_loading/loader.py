"""The Loader: the public face of an EpochRunner."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from tonearm import _checks
from tonearm._dataset.dataset import Dataset, split_of
from tonearm._dataset.read_options import checked_on_error
from tonearm._errors import UsageError, suggestion
from tonearm._limits import limits
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.frameworks.choice import choose_framework
from tonearm._loading.ranks import check_ranks
from tonearm._loading.spec import LoaderSpec, Shuffle, checked_cache_bytes
from tonearm._loading.state import LARGEST_COUNT
from tonearm._loading.stats import LoaderStats
from tonearm._loading.views import plans_of
from tonearm._overridable import overridable_property
from tonearm._recipes.op import LONGEST_SIDE
from tonearm._recipes.plan import Plan
from tonearm._recipes.text import Recipe

_USUAL_FIELDS = ("image", "label")


class Loader:
    """Batches of a Dataset. Each iteration is the next epoch.

    Args:
        dataset: The records to load.
        batch_size: Records in a batch, on each rank.
        recipe: Text such as "imagenet_train(224)", or a list of ops and such text. A dict of
            recipes gives several views of each record, as fields named by its keys.
        shuffle: Whether each epoch has a new random order. "blocks" mixes long reads instead.
        seed: Decides the order and every random op.
        drop_last: Whether to leave out a last batch that is not full.
        fields: What a batch holds, from "image", "label", "index", "position", "repeat",
            "display", "size", "transform", "feature:KEY" and the names of the dataset's targets.
        one_hot: Whether labels are float32 rows, `dataset.num_classes` wide.
        framework: "numpy" or "jax" for N×H×W×C arrays, or "torch" for N×C×H×W tensors.
        channels_last: False lays images out as contiguous N×C×H×W.
        device: Where PyTorch's or JAX's arrays are put. For JAX, it may be a NamedSharding.
        threads: By default, this process's share of the CPUs that it may use.
        rank: This process's number, by default from PyTorch's process group or from JAX.
        world_size: The number of processes that share each epoch.
        order: `order(epoch)` gives that epoch's positions in the dataset, repeats allowed.
        on_error: "skip" leaves out bad records with a warning. By default, the dataset's.
        cache: "memory" keeps decoded pixels, and "disk" keeps fetched records.
        cache_bytes: The most that `cache` may hold, as a number or such as "20 GB".
        pad: Pad a batch's images to its largest, rounded up to a multiple of this.
        max_objects: Give objects as one dict of arrays that are padded to this many.
        even: Give all ranks batches of one size, by repeating a few records in an epoch's last.
            The "repeat" field is true for those.
    """

    __module__ = "tonearm"

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        recipe: Recipe | Mapping[str, Recipe] = None,
        *,
        shuffle: bool | Literal["blocks"] = False,
        seed: int = 0,
        drop_last: bool = False,
        fields: Sequence[str] = _USUAL_FIELDS,
        one_hot: bool = False,
        framework: Literal["numpy", "torch", "jax"] = "numpy",
        channels_last: bool = True,
        device: Any = None,
        threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        order: Callable[[int], Iterable[int]] | None = None,
        on_error: Literal["raise", "skip"] | None = None,
        cache: Literal["memory", "disk"] | None = None,
        cache_bytes: int | str | None = None,
        pad: int | None = None,
        max_objects: int | None = None,
        even: bool = False,
    ) -> None:
        given = dict(locals())
        if not isinstance(dataset, Dataset):
            raise UsageError(f"A Loader needs a tonearm.Dataset, not {type(dataset).__name__}.")
        if order is not None and not callable(order):
            raise UsageError("order must be a function that takes the epoch and gives positions.")
        check_ranks(rank, world_size)
        plans = plans_of(recipe)
        spec = LoaderSpec(
            split_of(dataset),
            _checks.whole_number("batch_size", batch_size, 1),
            plans,
            (*plans, "label") if fields is _USUAL_FIELDS else _checked_fields(fields),
            choose_framework(framework, device),
            shuffle=_checked_shuffle(shuffle),
            seed=_checks.seed(seed),
            drop_last=_checks.switch("drop_last", drop_last),
            one_hot=_checks.switch("one_hot", one_hot),
            channels_last=_checks.switch("channels_last", channels_last),
            threads=threads,
            rank=rank,
            world_size=world_size,
            order=order,
            on_error=None if on_error is None else checked_on_error(on_error),
            cache=cache,
            cache_bytes=checked_cache_bytes(cache_bytes),
            pad=None if pad is None else _checks.whole_number("pad", pad, 1, LONGEST_SIDE),
            max_objects=None
            if max_objects is None
            else _checks.whole_number("max_objects", max_objects, 1, limits().objects),
            even=_checks.switch("even", even),
        )
        self._dataset = dataset
        self._runner = EpochRunner(spec)
        # For `replace`. The usual fields are left out, since they follow the recipe's views.
        self._given_arguments: dict[str, Any] = {name: given[name] for name in _argument_names()}
        self._given_arguments["recipe"] = _as_recipe(plans, isinstance(recipe, Mapping))
        self._given_arguments["fields"] = None if fields is _USUAL_FIELDS else spec.fields

    def __copy__(self) -> "Loader":
        """With a position of its own."""
        copied = object.__new__(type(self))
        vars(copied).update(vars(self), _runner=copy.copy(self._runner))
        return copied

    def replace(self, **changes: Any) -> "Loader":
        """A loader with some other arguments, such as `recipe=` or `batch_size=`.

        It goes on from this one's epoch, and shares its cache. This one is left as it is.
        """
        if "dataset" in changes:
            raise UsageError("Another dataset needs a new Loader. set_epoch() chooses its epoch.")
        if unknown := sorted(changes.keys() - self._given_arguments.keys()):
            advice = suggestion(unknown[0], self._given_arguments)
            raise TypeError(f"A Loader has no argument {unknown[0]!r}. {advice}")
        # A loaded state may have brought another seed.
        arguments: dict[str, Any] = self._given_arguments | {"seed": self._runner.spec.seed}
        if arguments["fields"] is None:
            del arguments["fields"]
        replaced = copy.copy(self)
        Loader.__init__(replaced, self._dataset, **arguments | changes)
        runner_of(replaced).go_on_from(self._runner)
        return replaced

    @overridable_property
    def stats(self) -> LoaderStats:
        """How long the loop has waited for data, in the epoch under way or else the latest."""
        return self._runner.timer.stats()

    @property
    def dataset(self) -> Dataset:
        return self._dataset

    @property
    def batch_size(self) -> int:
        return self._runner.spec.batch_size

    @property
    def recipe(self) -> str:
        """The recipe as text, with its presets spelled out. Views get a line each."""
        return self._runner.spec.recipe

    @property
    def skipped(self) -> list[int]:
        """The number of each record that was left out, once, in the order they were met."""
        return self._runner.skipped

    def __len__(self) -> int:
        """The batches in a full epoch."""
        return len(self._runner)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iterator's epoch. A loaded position in that epoch is kept."""
        self._runner.set_epoch(_checks.whole_number("epoch", epoch, 0, LARGEST_COUNT - 1))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was delivered, as a JSON-able dict."""
        return self._runner.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next iterator go on from a saved position, with the seed that it had."""
        self._runner.load_state_dict(state)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return iter(self._runner)


def _as_recipe(plans: Mapping[str, Plan], has_views: bool) -> Recipe | Mapping[str, Recipe]:
    """A list of the caller's own might be changed later."""
    return {name: plan.ops for name, plan in plans.items()} if has_views else plans["image"].ops


def _argument_names() -> list[str]:
    """Those that follow `self` and `dataset`."""
    return list(inspect.signature(Loader.__init__).parameters)[2:]


def runner_of(loader: Loader) -> EpochRunner:
    return loader._runner  # noqa: SLF001 (the one way in, kept off Loader's public face)


def _checked_fields(fields: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(fields, list | tuple) or not fields:
        raise UsageError(f'fields must be a tuple such as ("image", "label"), not {fields!r}.')
    return tuple(fields)


def _checked_shuffle(shuffle: object) -> Shuffle:
    if not isinstance(shuffle, str):
        return _checks.switch("shuffle", shuffle)
    if shuffle != "blocks":
        raise UsageError(f'shuffle must be True, False or "blocks", not {shuffle!r}.')
    return "blocks"
