"""From the name of a field to the object that builds it."""

from collections.abc import Callable

from tonearm._errors import UsageError, suggestion
from tonearm._loading.fields.field import Field
from tonearm._loading.fields.images import DisplayField, ImageField
from tonearm._loading.fields.label import LabelField
from tonearm._loading.fields.stored import FeatureField, IndexField
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import FEATURE_PREFIX

_FIELDS: dict[str, Callable[[LoaderSpec], Field]] = {
    "label": LabelField,
    "index": IndexField,
    "display": DisplayField,
}


def field_named(name: object, spec: LoaderSpec) -> Field:
    if isinstance(name, str):
        if name in spec.plans:
            return ImageField(spec, name)
        if name in _FIELDS:
            return _FIELDS[name](spec)
        if name.startswith(FEATURE_PREFIX):
            return FeatureField(spec, name.removeprefix(FEATURE_PREFIX))
    raise UsageError(
        f"There is no field {name!r}. {suggestion(str(name), [*spec.plans, *_FIELDS])} "
        f"A stored feature is asked for as '{FEATURE_PREFIX}KEY'."
    )
