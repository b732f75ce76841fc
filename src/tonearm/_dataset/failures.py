"""Turning the failed slots of a batch into errors, or into warnings when skipping."""

from tonearm import _native
from tonearm._dataset.labels import LABEL_ADVICE
from tonearm._errors import warn
from tonearm._records.faults import SKIP_ADVICE
from tonearm._records.features import Numbers
from tonearm._records.table import RecordTable


def bad_slots(
    table: RecordTable,
    batch: _native.Batch,
    records: Numbers,
    label_problems: dict[int, str],
    *,
    skip: bool,
    advice: str = SKIP_ADVICE,
) -> list[int]:
    """Raises for the first bad record unless `skip`. Other failures are never skipped."""
    failed = set(batch.failed_slots())
    bad = sorted(failed | label_problems.keys())
    for slot in bad:
        record = int(records[slot])
        problem = _problem(table, batch, slot, record) if slot in failed else label_problems[slot]
        if not skip:
            raise table.error(record, problem, advice if slot in failed else LABEL_ADVICE)
        warn(f"Skipped {table.error(record, problem, '')}")
    return bad


def _problem(table: RecordTable, batch: _native.Batch, slot: int, record: int) -> str:
    try:
        batch.raise_failure(slot)
    except _native.BadRecord as error:
        table.require_unchanged(record, str(error))
        return str(error)
    except MemoryError:
        advice = "Use a smaller batch or size, or fewer threads."
        raise table.error(record, "there is not enough memory to load it", advice) from None
    except _native.Refusal as error:
        raise table.error(record, str(error), "") from None
    except Exception as error:
        error.add_note(f"While loading {table.location(record)}")
        raise
    raise AssertionError("a failed slot holds an error")
