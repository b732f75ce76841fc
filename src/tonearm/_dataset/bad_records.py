"""Turning the failed slots of a batch into errors, or into warnings when skipping."""

from collections.abc import Mapping

from tonearm import _native
from tonearm._errors import option, warn
from tonearm._failures import BadRecord, FailureKind, OnError, UnsupportedRecord
from tonearm._records.features import Numbers
from tonearm._sources.tfrecord import TFRecordSource


def bad_slots(
    table: TFRecordSource,
    batch: _native.Batch,
    records: Numbers,
    rejected: Mapping[int, BadRecord],
    on_error: OnError,
    advice: str | None = None,
) -> list[int]:
    """The slots that the native core failed, or that Python `rejected` afterwards.

    Raises for the first of them unless `on_error` skips. Only a bad record is ever skipped.
    """
    failed = set(batch.failed_slots())
    bad = sorted(failed | rejected.keys())
    for slot in bad:
        record = int(records[slot])
        failure = _native_failure(table, batch, slot, record) if slot in failed else rejected[slot]
        if on_error is OnError.RAISE:
            raise table.error(record, failure, _advice_for(failure.kind) or advice)
        if on_error is OnError.SKIP:
            warn(f"Skipped {table.error(record, failure, '')}")
    return bad


def _advice_for(kind: FailureKind) -> str | None:
    if kind is FailureKind.ANNOTATION:
        return (
            f"If the target is described wrongly, correct it in {option('targets')}. "
            "`tonearm verify` lists every bad annotation, and "
            f"{option('on_error', 'skip')} leaves those records out."
        )
    if kind is not FailureKind.LABEL:
        return None
    return (
        f"Correct classes=, {option('label')} or {option('label_offset')}, or pass "
        f"{option('on_error', 'skip')} to leave such records out. For several labels or a "
        f'fraction, pass {option("label", False)} and read the field "feature:KEY".'
    )


def _native_failure(
    table: TFRecordSource, batch: _native.Batch, slot: int, record: int
) -> BadRecord:
    try:
        batch.raise_failure(slot)
    except BadRecord as failure:
        table.require_unchanged(record, failure)
        return failure.with_traceback(None)
    except MemoryError:
        no_memory = UnsupportedRecord(
            FailureKind.OUT_OF_MEMORY, "there is not enough memory to load it"
        )
        advice = "Use a smaller batch or size, or fewer threads."
        raise table.error(record, no_memory, advice) from None
    except UnsupportedRecord as refusal:
        raise table.error(record, refusal) from None
    except Exception as error:
        error.add_note(f"While loading {table.location(record)}")
        raise
    raise AssertionError("a failed slot holds an error")
