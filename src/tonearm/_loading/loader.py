"""The Loader: epochs of batches, and the position within them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, Literal

from tonearm import _checks
from tonearm._dataset.dataset import ON_ERROR, Dataset
from tonearm._errors import UsageError, warn
from tonearm._loading.assembly import Assembler
from tonearm._loading.batching import Batching, Step
from tonearm._loading.frameworks import choose_framework
from tonearm._loading.order import EpochOrder, Shuffle
from tonearm._loading.pipeline import Pipeline
from tonearm._loading.ranks import check_ranks, resolve_ranks, share_of_cpus
from tonearm._loading.state import LARGEST_COUNT, State
from tonearm._loading.views import plans_of
from tonearm._options import option
from tonearm._recipes.text import Recipe
from tonearm._storage.cache_folder import cache_folder

_MOST_THREADS = 1024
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
        fields: What a batch holds, from "image", "label", "index", "display" and "feature:KEY".
        one_hot: Whether labels are float32 rows, `dataset.num_classes` wide.
        framework: "numpy" or "jax" for N×H×W×C arrays, or "torch" for N×C×H×W tensors.
        channels_last: False lays images out as contiguous N×C×H×W.
        device: Where PyTorch's or JAX's arrays are put.
        threads: By default, one for each CPU that this process may use.
        rank: This process's number, by default from PyTorch's process group or from JAX.
        world_size: The number of processes that share each epoch.
        order: `order(epoch)` gives that epoch's positions in the dataset, repeats allowed.
        on_error: "skip" leaves out bad records with a warning. By default, the dataset's.
        cache: "memory" keeps decoded pixels, and "disk" keeps fetched records.
        cache_bytes: The most that `cache` may hold, as a number or such as "20 GB".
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
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise UsageError(f"A Loader needs a tonearm.Dataset, not {type(dataset).__name__}.")
        if order is not None and not callable(order):
            raise UsageError("order must be a function that takes the epoch and gives positions.")
        check_ranks(rank, world_size)
        skip = dataset._records.skip
        if on_error is not None:
            skip = _checks.one_of("on_error", on_error, ON_ERROR) == "skip"

        self._dataset = dataset
        self._batch_size = _checks.whole_number("batch_size", batch_size, 1)
        self._drop_last = _checks.switch("drop_last", drop_last)
        self._shuffle = _checked_shuffle(shuffle, dataset)
        self._seed = _checks.seed(seed)
        self._ranks = rank, world_size
        self._order = order
        self._plans = plans = plans_of(recipe)
        if cache == "memory" and any(plan.decode.reduce for plan in plans.values()):
            raise UsageError(
                'cache="memory" keeps whole pictures, and decode(reduce=True) never makes them. '
                "Choose one, or shrink the pictures with `tonearm pack --max-side`."
            )
        assembler = Assembler(
            dataset,
            plans,
            (*plans, "label") if fields is _USUAL_FIELDS else fields,
            choose_framework(framework, device),
            one_hot=_checks.switch("one_hot", one_hot),
            channels_last=_checks.switch("channels_last", channels_last),
            skip=skip,
        )
        threads = share_of_cpus() if threads is None else threads
        threads = _checks.whole_number("threads", threads, 1, _MOST_THREADS)
        self._pipeline = Pipeline(dataset._records.table, assembler, threads, cache, cache_bytes)
        self._batching: Batching | None = None
        self._latest_order: EpochOrder | None = None
        # Both are (epoch, records delivered). They differ once an epoch is under way: a saved
        # state goes on with that epoch, but a new iterator begins the next.
        self._position = self._next_start = (0, 0)

    @property
    def dataset(self) -> Dataset:
        return self._dataset

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def recipe(self) -> str:
        """The recipe as text, with its presets spelled out. Views get a line each."""
        if list(self._plans) == ["image"]:
            return str(self._plans["image"])
        return "\n".join(f"{name}: {plan}" for name, plan in self._plans.items())

    @property
    def skipped(self) -> list[int]:
        """The number of each record that was left out, once, in the order they were met."""
        return list(self._pipeline.skipped)

    def __len__(self) -> int:
        """The batches in a full epoch."""
        count = len(self._epoch_order(self._position[0]) if self._order else self._dataset)
        return self._resolved_batching().step_count(count)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iterator's epoch. A loaded position in that epoch is kept."""
        epoch = _checks.whole_number("epoch", epoch, 0, LARGEST_COUNT - 1)
        self._move_to(self._next_start if self._next_start[0] == epoch else (epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was delivered, as a JSON-able dict."""
        epoch, delivered = self._position
        order = self._epoch_order(epoch).checksum if delivered else None
        records, data = len(self._dataset), self._dataset._fingerprint()
        return State(epoch, delivered, self._seed, self._shuffle, records, data, order).to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next iterator go on from a saved position, with the seed that it had."""
        saved = State.from_dict(state)
        saved.require_same_data(len(self._dataset), self._dataset._fingerprint(), self._shuffle)
        if saved.delivered:
            order = self._epoch_order(saved.epoch)
            if saved.order != order.checksum:
                raise UsageError(
                    f"The state was saved with another order for epoch {saved.epoch}. "
                    "Pass the same order function, and make it depend on the epoch alone."
                )
            _checks.whole_number("The state's delivered", saved.delivered, 0, len(order))
        self._seed = _checks.seed(saved.seed)
        self._move_to((saved.epoch, saved.delivered))

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        # A generator, so nothing happens before the first next(), and dropping it stops the work.
        batching = self._resolved_batching()
        epoch, delivered = self._next_start
        order = self._epoch_order(epoch)
        if delivered and not batching.step_count(len(order) - delivered):
            # With larger batches than the saved run had, only the dropped end may be left.
            epoch, delivered = epoch + 1, 0
            order = self._epoch_order(epoch)
        self._move_to((epoch, delivered))
        self._next_start = epoch + 1, 0
        if len(order) and not batching.step_count(len(order)):
            warn(f"drop_last leaves no batch, since the epoch has only {len(order):,} records.")

        with closing(self._pipeline.batches(order, batching, delivered, len(order))) as batches:
            yield from itertools.starmap(partial(self._deliver, epoch), batches)

    def _deliver(self, epoch: int, step: Step, values: tuple[Any, ...]) -> tuple[Any, ...]:
        self._position = (epoch + 1, 0) if step.last else (epoch, step.reached)
        return values

    def _divide_batches(self, rank: int, world_size: int) -> None:
        """Makes `batch_size` that of all ranks together, which need not divide it evenly."""
        self._batching = Batching(self._batch_size, self._drop_last, rank, world_size)

    def _move_to(self, position: tuple[int, int]) -> None:
        self._position = self._next_start = position

    def _resolved_batching(self) -> Batching:
        if self._batching is None:
            rank, size = resolve_ranks(*self._ranks)
            self._batching = Batching(self._batch_size * size, self._drop_last, rank, size)
        return self._batching

    def _epoch_order(self, epoch: int) -> EpochOrder:
        latest = self._latest_order
        if latest is None or (latest.epoch, latest.seed) != (epoch, self._seed):
            positions = None
            if self._order is not None:
                positions = _checks.positions("order", self._order(epoch), len(self._dataset))
            latest = EpochOrder(self._dataset, positions, self._shuffle, self._seed, epoch)
        self._latest_order = latest
        return latest


def _checked_shuffle(shuffle: object, dataset: Dataset) -> Shuffle:
    if isinstance(shuffle, str):
        if shuffle != "blocks":
            raise UsageError(f'shuffle must be True, False or "blocks", not {shuffle!r}.')
        return "blocks"
    table = dataset._records.table
    if _checks.switch("shuffle", shuffle) and table.is_streamed:
        raise UsageError(
            f"These shards are compressed, and a full shuffle needs an inflated copy of about "
            f"{table.bytes / 1e6:,.1f} MB, for which {cache_folder()} has no room. Pass "
            f"{option('shuffle', 'blocks')}, raise TONEARM_CACHE_LIMIT, or set TONEARM_CACHE_DIR."
        )
    return bool(shuffle)
