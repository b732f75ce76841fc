"""All that decides a loader's batches, as one value."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tonearm import _checks
from tonearm._dataset.split import Split
from tonearm._errors import UsageError, option
from tonearm._failures import OnError
from tonearm._loading.frameworks import Framework, NumPy
from tonearm._recipes.plan import Plan
from tonearm._storage.cache import cache_folder

Shuffle: TypeAlias = bool | Literal["blocks"]

_MAX_THREADS = 1024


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
        source = self.split.source
        if self.shuffle is True and source.is_streamed:
            raise UsageError(
                f"These shards are compressed, and a full shuffle needs an inflated copy of about "
                f"{source.nbytes / 1e6:,.1f} MB, for which {cache_folder()} has no room. Pass "
                f"{option('shuffle', 'blocks')}, raise TONEARM_CACHE_LIMIT, or set "
                "TONEARM_CACHE_DIR."
            )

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
