"""The Loader: the public face of an EpochRunner."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from tonearm import _checks, ops
from tonearm._checks import limits
from tonearm._dataset.dataset import Dataset, split_of
from tonearm._errors import UsageError, suggestion
from tonearm._loading.assembly import asks_for_objects
from tonearm._loading.epochs import LARGEST_COUNT, EpochRunner, LoaderStats
from tonearm._loading.frameworks import choose_framework
from tonearm._loading.ranks import check_ranks
from tonearm._loading.spec import (
    MAX_EPOCH_LENGTH,
    LoaderSpec,
    Shuffle,
    checked_buckets,
    checked_cache_bytes,
    checked_mix,
)
from tonearm._loading.views import plans_of
from tonearm._recipes.op import LONGEST_SIDE
from tonearm._recipes.plan import Plan
from tonearm._recipes.text import Recipe, to_ops
from tonearm._schema.options import checked_on_error

_USUAL_FIELDS = ("image", "label")


class Loader:
    """Decodes, augments and batches a Dataset on background threads. Each iteration is an epoch.

    Args:
        dataset: The records to load.
        batch_size: The number of records in a batch, on each rank.
        recipe: The preprocessing and augmentation, as text such as "imagenet_train(224)", or as a
            list of ops and text. A dict of recipes gives several views of each record, in fields
            named after its keys. With no recipe, a batch holds the stored pixels.
        shuffle: True shuffles all the records in each epoch. "blocks" shuffles blocks of
            neighbouring records, which is faster on object storage and slow disks.
        seed: The random seed for the order and for every random op.
        drop_last: Whether to leave out the last batch if it is not full.
        fields: What each batch tuple holds. Choose from "image", "label", "index", "position",
            "repeat", "display", "size", "original_size", "crop_offset", "transform", "boxes",
            "feature:KEY" and the names of the dataset's targets.
        one_hot: Whether labels come as one-hot float32 rows of length `dataset.num_classes`.
        framework: The kind of array. "numpy" and "jax" give N×H×W×C images, and "torch" gives
            N×C×H×W in channels-last memory.
        channels_last: False gives contiguous N×C×H×W images in any framework, for models that call
            `.view`.
        device: The PyTorch or JAX device to put batches on. For JAX it may be a NamedSharding.
        threads: The number of worker threads. By default it is the number of usable CPUs, divided
            among the ranks on this machine.
        rank: This process's rank. By default it comes from PyTorch's process group or from JAX.
        world_size: The number of processes that share each epoch. By default it comes from the same
            place.
        order: A sampler: `order(epoch)` returns the positions to load in that epoch, and may repeat
            them. `shuffle=True` then shuffles those.
        on_error: "skip" leaves out bad records with a warning. By default it is the dataset's
            setting.
        cache: "memory" keeps decoded images in memory. "disk" keeps remote records in the cache
            folder.
        cache_bytes: The size limit of `cache`, in bytes or as text such as "20 GB".
        pad: Pad a batch's images to the size of the largest, rounded up to a multiple of this
            number.
        max_objects: Give a batch's objects as one dict of arrays that are padded to this length,
            rather than as a dict for each image.
        even: Whether to repeat a few records at the end of an epoch, so that all ranks get batches
            of the same size. The "repeat" field is true for those records.
        buckets: A list of (height, width). Each record goes to the one that is nearest in aspect
            ratio, and each batch comes from one of them. The recipe's `cover` takes that size.
        mix: For a dataset from `concat`, the weight of each part. An epoch takes each part's share,
            and a part is used up before any of its records comes again.
        epoch_length: The number of records in an epoch, for all ranks together. Each epoch goes on
            where the last one stopped. By default it is the dataset's length.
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
        buckets: Iterable[tuple[int, int]] | None = None,
        mix: Iterable[float] | None = None,
        epoch_length: int | None = None,
    ) -> None:
        given = dict(locals())
        if not isinstance(dataset, Dataset):
            raise UsageError(f"A Loader needs a tonearm.Dataset, not {type(dataset).__name__}.")
        if order is not None and not callable(order):
            raise UsageError("order must be a function that takes the epoch and gives positions.")
        check_ranks(rank, world_size)
        split = split_of(dataset)
        # Only mixup asks, and finding the targets of other datasets would take time for nothing.
        recipes = recipe.values() if isinstance(recipe, Mapping) else [recipe]
        has_mixup = any(isinstance(op, ops.Mixup) for one in recipes for op in to_ops(one))
        for_objects = has_mixup and asks_for_objects(split, _checked_fields(fields))
        plans = plans_of(recipe, split.image, for_objects)
        spec = LoaderSpec(
            split,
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
            buckets=checked_buckets(buckets),
            mix=checked_mix(mix),
            epoch_length=None
            if epoch_length is None
            else _checks.whole_number("epoch_length", epoch_length, 1, MAX_EPOCH_LENGTH),
        )
        self._dataset = dataset
        self._runner = EpochRunner(spec)
        # For `replace`. The usual fields are left out, since they follow the recipe's views.
        self._given_arguments: dict[str, Any] = {name: given[name] for name in _argument_names()}
        self._given_arguments["recipe"] = _as_recipe(plans, isinstance(recipe, Mapping))
        self._given_arguments["fields"] = None if fields is _USUAL_FIELDS else spec.fields
        self._given_arguments |= {"buckets": spec.buckets, "mix": spec.mix}

    def __copy__(self) -> "Loader":
        """With a position of its own."""
        copied = object.__new__(type(self))
        vars(copied).update(vars(self), _runner=copy.copy(self._runner))
        return copied

    def replace(self, **changes: Any) -> "Loader":
        """Return a new loader with some arguments changed, leaving this one as it is.

        The new loader continues from this one's epoch, and shares its cache.

        Args:
            changes: Any of Loader's arguments except `dataset`, such as `recipe` or `batch_size`.
        """
        if "dataset" in changes:
            raise UsageError(
                "replace() cannot change the dataset. Another dataset needs a new Loader, where "
                "set_epoch() chooses the epoch."
            )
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

    @property
    def stats(self) -> LoaderStats:
        """How long the loop has waited for data, in the current or most recent epoch."""
        return self._runner.timer.stats()

    @property
    def dataset(self) -> Dataset:
        """The dataset that this loader reads."""
        return self._dataset

    @property
    def batch_size(self) -> int:
        """The number of records in a full batch, on each rank."""
        return self._runner.spec.batch_size

    @property
    def sampler(self) -> "Sampler":
        """For scripts that call `loader.sampler.set_epoch(n)`, which is the same as `set_epoch`."""
        return Sampler(self)

    @property
    def recipe(self) -> str:
        """The recipe as text, with its presets expanded. Several views get a line each."""
        return self._runner.spec.recipe

    @property
    def skipped(self) -> list[int]:
        """The record numbers that have been skipped, each once, in the order they were found."""
        return self._runner.skipped

    def __len__(self) -> int:
        """Return the number of batches in a full epoch."""
        return len(self._runner)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next iteration runs.

        Args:
            epoch: The epoch, counted from 0. If a loaded state is part of the way through this
                epoch, that position is kept.
        """
        self._runner.set_epoch(_checks.whole_number("epoch", epoch, 0, LARGEST_COUNT - 1))

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last delivered batch, as a JSON-serialisable dict."""
        return self._runner.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration resume from a saved position, with the saved seed.

        Args:
            state: What `state_dict` returned, from a loader of the same data.
        """
        self._runner.load_state_dict(state)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return iter(self._runner)


class Sampler:
    """What training scripts use of PyTorch's DistributedSampler."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        """The number of an epoch's records for each rank, rounded up."""
        runner = runner_of(self._loader)
        return -(-runner.record_count() // runner.batching.world_size)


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
