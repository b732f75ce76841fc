"""From the name of a field to the object that builds it."""

from collections.abc import Callable

from tonearm._dataset.targets.binding import reader_of, target_advice, targets_of
from tonearm._dataset.targets.rows import RowReader
from tonearm._errors import UsageError, suggestion
from tonearm._loading.fields.field import Field
from tonearm._loading.fields.geometry import SizeField, TransformField
from tonearm._loading.fields.images import DisplayField, ImageField
from tonearm._loading.fields.label import LabelField
from tonearm._loading.fields.numbering import IndexField, PositionField, RepeatField
from tonearm._loading.fields.stored import FeatureField
from tonearm._loading.fields.targets import target_field
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import FEATURE_PREFIX

_FIELDS: dict[str, Callable[[LoaderSpec], Field]] = {
    "label": LabelField,
    "index": IndexField,
    "position": PositionField,
    "repeat": RepeatField,
    "display": DisplayField,
}
# These describe one view, and are also asked for as "VIEW/size".
_VIEW_FIELDS: dict[str, Callable[[LoaderSpec, str], Field]] = {
    "size": SizeField,
    "transform": TransformField,
}


def field_named(name: object, spec: LoaderSpec) -> Field:
    if isinstance(name, str):
        if name in spec.plans:
            return ImageField(spec, name)
        # A target may be called "position", and then keeps its name.
        if name in _FIELDS and name not in (spec.split.options.targets or ()):
            return _FIELDS[name](spec)
        if name.startswith(FEATURE_PREFIX):
            return FeatureField(spec, name.removeprefix(FEATURE_PREFIX))
        view, _, part = name.rpartition("/")
        if (view in spec.plans or not view) and (
            part in _VIEW_FIELDS or part in targets_of(spec.split)
        ):
            return _field_of_view(spec, view, part)
    known = [*spec.plans, *_FIELDS, *_VIEW_FIELDS, *targets_of(spec.split)]
    message = (
        f"There is no field {name!r}. {suggestion(str(name), known)} "
        f"A stored feature is asked for as '{FEATURE_PREFIX}KEY'. {target_advice(spec.split)}"
    )
    raise UsageError(message.strip())


def _field_of_view(spec: LoaderSpec, view: str, name: str) -> Field:
    reader = None if name in _VIEW_FIELDS else reader_of(spec.split, name)
    if not view:
        view = next(iter(spec.plans))
        if len(spec.plans) > 1 and not isinstance(reader, RowReader):
            raise UsageError(
                f"Each view has its own {name!r}. Ask for one such as '{view}/{name}'."
            )
    return target_field(spec, name, view, reader) if reader else _VIEW_FIELDS[name](spec, view)
