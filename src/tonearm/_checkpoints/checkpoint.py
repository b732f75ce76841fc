"""`tonearm.read_checkpoint`."""

import os
import posixpath
from collections.abc import Iterator, Mapping

from tonearm._checkpoints.locate import locate_checkpoint
from tonearm._checkpoints.tensors import Shape, Tensor, Variable
from tonearm._checkpoints.version1 import open_version1
from tonearm._checkpoints.version2 import open_version2
from tonearm._errors import counted
from tonearm._storage.places import local_path


class TensorFlowCheckpoint(Mapping[str, Tensor]):
    """Each lookup reads the tensor, verifies its checksum and gives a new array."""

    def __init__(self, name: str, variables: dict[str, Variable]) -> None:
        self.name = name
        self._variables = dict(sorted(variables.items()))

    @property
    def shapes(self) -> dict[str, Shape]:
        """Each tensor's shape, without reading any of them."""
        return {name: variable.shape for name, variable in self._variables.items()}

    def __getitem__(self, name: str) -> Tensor:
        return self._variables[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __repr__(self) -> str:
        return f"<TensorFlow checkpoint {self.name!r} of {counted(len(self), 'tensor')}>"


def read_checkpoint(path: str | os.PathLike[str]) -> TensorFlowCheckpoint:
    """Open a TensorFlow checkpoint as a lazy, read-only mapping from name to NumPy array.

    Each lookup reads one tensor and verifies its checksum. The mapping's `shapes` gives every
    tensor's shape without reading it. This needs neither TensorFlow nor PyTorch.

    Args:
        path: The checkpoint's prefix, any of its files, a folder that has a `checkpoint` file, a
            SavedModel, or a `.tar.gz` of any of these.
    """
    files = locate_checkpoint(local_path(path, "A checkpoint"))
    if files.is_version2:
        variables = open_version2(files.file(".index"), files.file)
    else:
        variables = open_version1(files.version1_shards())
    return TensorFlowCheckpoint(posixpath.basename(files.prefix), variables)
