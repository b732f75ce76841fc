"""The evaluation form of a training recipe: the same size and value scale, with no randomness."""

from collections.abc import Sequence

from tonearm._recipes.op import Op, eval_form


def eval_recipe_of(recipe: Sequence[Op]) -> list[Op]:
    follows_tensorflow = any(str(getattr(op, "method", "")).startswith("tf") for op in recipe)
    return [fixed for op in recipe for fixed in eval_form(op, follows_tensorflow)]
