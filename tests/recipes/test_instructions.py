"""What crosses from an op to the native core."""

import dataclasses

import pytest

from support.batches import drawn_steps
from tonearm import UsageError, _native, ops
from tonearm._recipes.op import PlanBuilder, lower, text_name
from tonearm._recipes.plan import Plan
from tonearm._recipes.text import OPS

BILINEAR = _native.Method.bilinear


def native_plan(*instructions):
    return _native.RenderPlan([instructions], 3, False, False, False, BILINEAR, True, False)


def test_text_names_exactly_the_exported_ops():
    exported = {getattr(ops, name) for name in ops.__all__} - {ops.Op, ops.Apply, ops.ApplySample}
    assert {text_name(kind): kind for kind in exported} == OPS


@pytest.mark.parametrize("kind", OPS.values())
def test_an_op_has_no_public_members_but_its_arguments(kind):
    public = {name for name in dir(kind) if not name.startswith("_")}
    assert public <= {field.name for field in dataclasses.fields(kind)}


def test_a_users_own_op_is_refused():
    class Sepia(ops.Op):
        pass

    with pytest.raises(UsageError, match="Sepia is not one of tonearm's ops"):
        Plan(Sepia())


@pytest.mark.parametrize(
    "op", [ops.Rotate(30), ops.RandAugment(), ops.Hue(0.2), ops.RandomResizedCrop(8), ops.Flip()]
)
def test_renaming_a_class_keeps_its_draws(op):
    before = drawn_steps(op, 40, 50, range(20))
    assert before[:10] != before[10:]
    renamed = type("Renamed", (type(op),), {})(**dataclasses.asdict(op))
    assert drawn_steps(renamed, 40, 50, range(20)) == before


def test_draws_follow_the_stream_key_and_not_the_instructions_name():
    def amount(name, stream_key):
        plan = PlanBuilder()
        plan.emit(name, {"amount": (0, 1)}, stream_key=stream_key)
        ((_, (drawn,)),) = native_plan(*plan.runs[0]).draw(9, 9, 5)
        return drawn

    assert amount("hue", "first") == amount("saturation", "first") != amount("hue", "second")


def test_arguments_may_come_in_any_order():
    plan = PlanBuilder()
    lower(ops.Crop((3, 4), top=1, left=2), plan)
    ((crop,),) = plan.runs
    backwards = crop._replace(arguments=dict(reversed(crop.arguments.items())))
    assert native_plan(backwards).draw(9, 9, 0) == [("crop", [1, 2, 3, 4])]


@pytest.mark.parametrize(
    ("name", "arguments", "problem"),
    [
        ("rezise", {}, "no instruction named rezise"),
        ("resize", {"size": (4, 4)}, "method of resize is missing"),
        ("resize", {"size": (4, 4), "method": BILINEAR, "side": 4}, "side of resize is unknown"),
        ("resize", {"size": (4, 4), "method": 0}, "method of resize has the wrong type"),
        ("resize", {"size": (4,), "method": BILINEAR}, "size of resize has the wrong length"),
    ],
)
def test_a_wrong_instruction_is_refused_when_the_plan_is_built(name, arguments, problem):
    with pytest.raises(ValueError, match=problem):
        native_plan((name, arguments, 1, 0, False))
