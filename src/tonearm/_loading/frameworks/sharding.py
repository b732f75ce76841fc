"""Batches as JAX arrays that are divided among several devices."""

from typing import Any

import jax
import numpy.typing as npt

from tonearm._errors import UsageError
from tonearm._loading.frameworks.arrays import Jax


class ShardedJax(Jax):
    """Images take the user's sharding. Other fields take only what it does to the batch axis."""

    def __init__(self, sharding: Any) -> None:
        super().__init__(sharding)
        self._sharding = sharding
        batch_axis = jax.sharding.PartitionSpec(*sharding.spec[:1])
        self._by_rows = jax.sharding.NamedSharding(
            sharding.mesh, batch_axis, memory_kind=sharding.memory_kind
        )
        rows = self._by_rows.devices_indices_map((sharding.mesh.size,))
        self._shards = len({index[0].start for index in rows.values()})
        self._own_shards = len({rows[one][0].start for one in sharding.addressable_devices})

    @property
    def is_sharded(self) -> bool:
        return True

    @property
    def batch_multiple(self) -> int:
        return self._own_shards

    def require_world_size(self, world_size: int) -> None:
        # Processes that hold copies of the same rows would otherwise fill them differently.
        needed = self._shards // self._own_shards
        if not self._sharding.is_fully_addressable and world_size != needed:
            raise UsageError(
                f"This sharding takes each batch from {needed} processes' records, but the loader "
                f"has {world_size} ranks. Pass world_size={needed}, and give one rank to the "
                "processes that hold the same rows."
            )

    def array(self, array: npt.NDArray[Any]) -> Any:
        return self._placed(self._narrowed(array), self._by_rows)

    def images(self, array: npt.NDArray[Any], planar: bool, tone: npt.NDArray[Any] | None) -> Any:
        return self._placed(array, self._sharding)

    def _placed(self, array: npt.NDArray[Any], sharding: Any) -> Any:
        if len(array) % self._own_shards:
            raise UsageError(
                f"A batch of {len(array)} records, after some were skipped, cannot be divided "
                f"among {self._own_shards} devices. Pass even=True to fill it with repeats."
            )
        if sharding.is_fully_addressable:
            return jax.device_put(array, sharding)
        return jax.make_array_from_process_local_data(sharding, array)
