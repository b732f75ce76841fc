"""All that decides a loader's batches, as one value."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from tonearm import _checks
from tonearm._dataset.split import Split
from tonearm._errors import OnError, UsageError, option
from tonearm._loading.frameworks import Framework, NumPy
from tonearm._recipes.op import checked_size, is_sequence, pair
from tonearm._recipes.plan import Plan
from tonearm._storage.cache import cache_folder

Shuffle: TypeAlias = bool | Literal["blocks"]

_MAX_THREADS = 1024
_MAX_BUCKETS = 1024
MAX_EPOCH_LENGTH = 2**32 - 1


@dataclass(frozen=True)
class LoaderSpec:
    """`Loader` describes most of these. By default, one process reads every record in order."""

    split: Split
    batch_size: int
    # By the name of the field that each gives.
    plans: Mapping[str, Plan]
    fields: tuple[str, ...]
    framework: Framework = field(default_factory=NumPy)
    shuffle: Shuffle = False
    seed: int = 0
    drop_last: bool = False
    one_hot: bool = False
    channels_last: bool = True
    threads: int | None = None
    rank: int | None = None
    world_size: int | None = 1
    order: Callable[[int], Iterable[int]] | None = None
    on_error: OnError | None = None
    cache: str | None = None
    cache_bytes: int | None = None
    pad: int | None = None
    max_objects: int | None = None
    even: bool = False
    buckets: tuple[tuple[int, int], ...] | None = None
    mix: tuple[float, ...] | None = None
    epoch_length: int | None = None
    # Whether `batch_size` is that of all ranks together, which need not divide it evenly.
    is_global_batch: bool = False
    # Whether the threads count the time that each part of their work takes.
    timed: bool = False

    def __post_init__(self) -> None:
        """The checks that `train`, `eval` and `bench` need too."""
        if self.threads is not None:
            _checks.whole_number("threads", self.threads, 1, _MAX_THREADS)
        if self.cache is not None:
            _checks.one_of("cache", self.cache, ("memory", "disk"))
        elif self.cache_bytes is not None:
            raise UsageError(
                "cache_bytes limits the size of a cache, but none is in use. Choose one with "
                "cache=."
            )
        if self.cache == "memory" and any(plan.decode.reduce for plan in self.plans.values()):
            raise UsageError(
                'cache="memory" keeps full-size images, but decode(reduce=True) never decodes '
                "them at full size. Choose one of the two, or shrink the images with `tonearm "
                "pack --max-side`."
            )
        if self.batch_size % (devices := self.framework.batch_multiple):
            raise UsageError(
                f"The sharding divides each batch among {devices} devices, so batch_size must be "
                f"a multiple of {devices}, not {self.batch_size}."
            )
        # To replay a sample of a mix, its partners must still be drawn by the weights.
        if self.order and (self.epoch_length or (self.mix and not self._has_partners)):
            raise UsageError(
                "order chooses each epoch's records, and so do mix and epoch_length. Use one or "
                "the other."
            )
        if self.is_scattered and self.split.source.is_streamed:
            raise self._no_room()

    def _no_room(self) -> UsageError:
        if self.shuffle is True and not self._has_scattering_options:
            what, other = "a full shuffle needs", f"Pass {option('shuffle', 'blocks')}, raise"
        else:
            what, other = "buckets, mixes and ops with partners need", "Raise"
        return UsageError(
            f"These shards are compressed, and {what} an inflated copy of about "
            f"{self.split.source.nbytes / 1e6:,.1f} MB, for which {cache_folder()} has no room. "
            f"{other} TONEARM_CACHE_LIMIT, or set TONEARM_CACHE_DIR."
        )

    @property
    def _has_partners(self) -> bool:
        return any(plan.partner_ops for plan in self.plans.values())

    @property
    def _has_scattering_options(self) -> bool:
        return bool(self.buckets or self.mix or self.epoch_length or self._has_partners)

    @property
    def is_scattered(self) -> bool:
        """Whether a batch's records lie so far apart that each is read by itself."""
        return self.shuffle is True or self._has_scattering_options

    @property
    def error_policy(self) -> OnError:
        return self.on_error or self.split.options.on_error

    @property
    def recipe(self) -> str:
        """As text, with its presets spelled out. Views get a line each."""
        if list(self.plans) == ["image"]:
            return str(self.plans["image"])
        return "\n".join(f"{name}: {plan}" for name, plan in self.plans.items())


def checked_cache_bytes(value: int | str | None) -> int | None:
    return None if value is None else _checks.byte_count("cache_bytes", value)


def checked_buckets(buckets: Any) -> tuple[tuple[int, int], ...] | None:
    if buckets is None:
        return None
    listed = _listed(buckets)
    if not listed or not all(is_sequence(size) and len(size) == 2 for size in listed):
        raise UsageError(
            "buckets must be a list of one or more (height, width), such as "
            f"[(512, 512), (384, 640)], not {buckets!r:.80}."
        )
    _checks.whole_number("The number of buckets", len(listed), 1, _MAX_BUCKETS)
    return tuple(dict.fromkeys(pair(checked_size("A bucket", size)) for size in listed))


def checked_mix(mix: Any) -> tuple[float, ...] | None:
    if mix is None:
        return None
    weights = tuple(_checks.real_number("A weight in mix", weight, 0) for weight in _listed(mix))
    if not any(weights):
        raise UsageError(
            "mix must have a weight for each concatenated dataset, and at least one above zero, "
            f"not {mix!r:.80}."
        )
    return weights


def _listed(values: Any) -> list[Any]:
    """Nothing for what has no order of its own."""
    is_ordered = isinstance(values, Iterable) and not isinstance(values, str | Mapping | set)
    return list(values) if is_ordered else []
