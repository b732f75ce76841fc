"""The Loader: epochs of batches, and the position within them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal

from tonearm import _checks, _native
from tonearm._dataset.dataset import ON_ERROR, Dataset
from tonearm._errors import UsageError, warn
from tonearm._loading.assembly import Assembler
from tonearm._loading.frameworks import choose_framework
from tonearm._loading.hooks import Hooks
from tonearm._loading.order import Batching, EpochOrder
from tonearm._loading.ranks import check_ranks, resolve_ranks, share_of_cpus
from tonearm._loading.read_ahead import ReadAhead
from tonearm._loading.state import LARGEST_COUNT, State
from tonearm._recipes.plan import Plan
from tonearm._recipes.text import Recipe

_MOST_THREADS = 1024


class Loader:
    """Batches of a Dataset. Each iteration is the next epoch.

    Args:
        dataset: The records to load.
        batch_size: Records in a batch, on each rank.
        recipe: Text such as "imagenet_train(224)", or a list of ops and such text.
        shuffle: Whether each epoch visits all the records in a new random order.
        seed: Decides the order and every random op.
        drop_last: Whether to leave out a last batch that is not full.
        fields: What a batch holds, from "image", "label", "index", "display" and "feature:KEY".
        one_hot: Whether labels are float32 rows, `dataset.num_classes` wide.
        framework: "numpy" or "jax" for N×H×W×C arrays, or "torch" for N×C×H×W tensors.
        channels_last: False lays images out as contiguous N×C×H×W.
        device: Where PyTorch's or JAX's arrays are put.
        threads: By default, one for each CPU that this process may use.
        rank: This process's number, by default from PyTorch's process group.
        world_size: The number of processes that share each epoch.
        order: `order(epoch)` gives that epoch's positions in the dataset, repeats allowed.
        on_error: "skip" leaves out bad records with a warning. By default, the dataset's.
        cache: For keeping decoded pixels, which is not available yet.
    """

    __module__ = "tonearm"

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        recipe: Recipe = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        fields: Sequence[str] = ("image", "label"),
        one_hot: bool = False,
        framework: Literal["numpy", "torch", "jax"] = "numpy",
        channels_last: bool = True,
        device: Any = None,
        threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        order: Callable[[int], Iterable[int]] | None = None,
        on_error: Literal["raise", "skip"] | None = None,
        cache: None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise UsageError(f"A Loader needs a tonearm.Dataset, not {type(dataset).__name__}.")
        if order is not None and not callable(order):
            raise UsageError("order must be a function that takes the epoch and gives positions.")
        if cache is not None:
            raise UsageError("Decoded pixels cannot be cached yet, so cache must be None.")
        check_ranks(rank, world_size)
        skip = dataset._records.skip
        if on_error is not None:
            skip = _checks.one_of("on_error", on_error, ON_ERROR) == "skip"

        self._dataset = dataset
        self._batch_size = _checks.whole_number("batch_size", batch_size, 1)
        self._drop_last = _checks.switch("drop_last", drop_last)
        self._shuffle = _checks.switch("shuffle", shuffle)
        self._seed = _checks.seed(seed)
        self._threads = _checks.whole_number(
            "threads", share_of_cpus() if threads is None else threads, 1, _MOST_THREADS
        )
        self._ranks = rank, world_size
        self._order = order
        self._plan = Plan(recipe)
        self._assembler = Assembler(
            dataset,
            self._plan,
            fields,
            choose_framework(framework, device),
            one_hot=_checks.switch("one_hot", one_hot),
            channels_last=_checks.switch("channels_last", channels_last),
            skip=skip,
        )
        self._skipped: dict[int, None] = {}
        self._batching: Batching | None = None
        self._latest_order: EpochOrder | None = None
        self._job: _native.Job | None = None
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
        """The recipe as text, with its presets spelled out."""
        return str(self._plan)

    @property
    def skipped(self) -> list[int]:
        """The number of each record that was left out, once, in the order they were met."""
        return list(self._skipped)

    def __len__(self) -> int:
        """The batches in a full epoch."""
        count = len(self._epoch_order(self._position[0]) if self._order else self._dataset)
        return self._resolved_batching().step_count(count)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_job": None}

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

        self._job = self._job or self._assembler.job()
        steps = batching.steps(delivered, len(order))
        hooks = Hooks(self._plan.functions)
        with closing(ReadAhead(self._job, hooks, self._threads, order, steps)) as ahead:
            while ahead:
                # No local holds the batch, so its memory is free as soon as the user drops it.
                yield self._deliver(ahead, epoch)

    def _deliver(self, ahead: ReadAhead, epoch: int) -> tuple[Any, ...]:
        step, records, batch = ahead.take()
        values, skipped = self._assembler.assemble(batch, records)
        if len(skipped):
            self._skipped |= dict.fromkeys(skipped.tolist())
        self._position = (epoch + 1, 0) if step.last else (epoch, step.reached)
        return values

    def _move_to(self, position: tuple[int, int]) -> None:
        self._position = self._next_start = position

    def _resolved_batching(self) -> Batching:
        if self._batching is None:
            ranks = resolve_ranks(*self._ranks)
            self._batching = Batching(self._batch_size, self._drop_last, *ranks)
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
