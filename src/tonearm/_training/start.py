"""From what the user asked for to a run and its model, new or resumed."""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, UsageError, counted, listing, option, warn
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.frameworks import choose_framework
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._recipes.op import Op, eval_recipe_of
from tonearm._recipes.text import to_ops, to_text
from tonearm._schema.class_map import ClassMap
from tonearm._training.data import differences, name_of
from tonearm._training.image_sample import ImageSample
from tonearm._training.metrics import TITLES, Floats, require_room
from tonearm._training.models.networks import (
    NetworkSource,
    choose_device,
    mixed_precision,
    renew_head,
)
from tonearm._training.models.opening import architecture_of, source_to_train
from tonearm._training.models.own_models import OWN_MODELS
from tonearm._training.monitor import say_table
from tonearm._training.runs import CHECKPOINT, Run, packed_mask
from tonearm._training.settings import Request, complete
from tonearm._training.splits import SplitOpener, TrainingData
from tonearm._training.stepper import seed_torch, training_on
from tonearm._training.tasks import ClassificationTask, RegressionTask
from tonearm._training.trainer import Setup, Trainer


def run_training(folder: Path, earlier: Run | None, opener: SplitOpener) -> Run:
    request, group = opener.request, opener.group
    device = choose_device(group.device(request.device))
    can_resume = group.from_leader(lambda: earlier is not None and (folder / CHECKPOINT).exists())
    if earlier and earlier.history and not can_resume:
        raise UsageError(
            f"The run has no {CHECKPOINT}, so it cannot go on. Choose another {option('out')}."
        )
    name = request.given["model"]
    source = None if earlier else source_to_train(name, request.weights)
    data = opener.open(earlier, source.channels if source else None)
    split = data.training.split
    # A preset's amounts depend on the pixels' range.
    recipe = None if request.recipe is None else to_ops(request.recipe, split.image.output_range)
    if recipe is not None:
        request = replace(request, given=request.given | {"recipe": to_text(recipe)})
    if earlier:
        run = _continued(earlier, request, data)
        recipe = to_ops(run.settings.recipe) if recipe is None else recipe
    else:
        assert source is not None
        run, recipe = _new_run(data, source, request, recipe, group.leads)
    run.task.check(run.settings, len(run.outputs))
    _take_validation(run, data, request)
    if group.size > 1 and run.settings.batch_size < 2 * group.size:
        raise UsageError(
            f"The {group.size} ranks share each batch of {run.settings.batch_size}, and each needs "
            f"at least two images. Use fewer ranks, or start with a larger {option('batch_size')}."
        )
    setup = Setup(folder, data, recipe, _class_weights(run, data), device, group, request)

    with training_on(device):
        seed_torch(run.settings.seed, device)
        has_new_head = False
        if can_resume:
            model = architecture_of(run).build(run.input_shape, len(run.outputs))
        else:
            source = source or source_to_train(run.started_from or name, request.weights)
            model = _first_model(run, setup, source)
            has_new_head = run.settings.pretrained and not source.has_head_for(run)
        trainer = Trainer(run, model, setup)
        trainer.try_shapes(run.input_shape, _input_shape(split, run.settings.eval_recipe))
        if group.leads:
            _announce(run, model, setup, has_new_head)
        if can_resume:
            trainer.resume()
        elif group.leads:
            # At once, so that a run killed in its first minute still knows how it began.
            run.save(folder)
            trainer.save()
        try:
            trainer.train()
        except TonearmError:
            if not earlier:
                trainer.remove_empty_run()
            raise
    return run


def _new_run(
    data: TrainingData,
    source: NetworkSource,
    request: Request,
    recipe: list[Op] | None,
    leads: bool,
) -> tuple[Run, list[Op]]:
    name, has_weights = source.architecture.name, source.has_weights
    split, task, is_own = data.training.split, data.task, name in OWN_MODELS
    given = {"metric": task.metric_names[0], **request.given}
    given |= {"model": name, "val_fraction": data.val_fraction}
    if not is_own and not has_weights and "pretrained" not in given and leads:
        warn(
            f"timm has no pretrained weights for {name}, so it is trained from scratch. "
            f"Give some with {option('weights')}, or pass {option('pretrained', False)}."
        )
    if (given.setdefault("pretrained", has_weights) or request.weights) and not has_weights:
        raise UsageError(f"{name} has no pretrained weights. Only timm's models take them.")
    if request.weights and not given["pretrained"]:
        raise UsageError(
            f"{option('weights')} and {option('pretrained', False)} contradict each other."
        )
    if recipe is None:
        usual, eval_recipe = source.recipes_to_train(ImageSample(split), request.size)
        recipe = task.default_recipe(usual)
        if eval_recipe is not None and recipe == usual:
            given.setdefault("eval_recipe", to_text(eval_recipe))
    given["recipe"] = to_text(recipe)
    if "eval_recipe" not in given:
        given["eval_recipe"] = to_text(eval_recipe_of(recipe))

    shape, eval_shape = (_input_shape(split, text) for text in (recipe, given["eval_recipe"]))
    if given["model"] == "softmax" and shape != eval_shape:
        raise UsageError(f"The two recipes must give one shape, not {shape} and {eval_shape}.")
    if not split.source.is_local:
        given.setdefault("shuffle", "blocks")
    settings = complete(given, len(split), torch.Size(shape).numel())
    run = Run(settings, data.schema, task, data.outputs, shape, data.fingerprint)
    run.held_out = None if data.held_out is None else packed_mask(data.held_out)
    run.kernel_shapes = dict(source.architecture.kernel_shapes)
    if request.given["model"] != name:
        run.started_from = request.given["model"]
    if settings.pretrained:
        run.task = source.task_for(run)
    # A trained head has no farther to go than the rest, and the small models' rates are high.
    if is_own or source.has_head_for(run):
        run.settings = replace(settings, head_boost=1)
    return run, recipe


def _input_shape(data: Split, recipe: list[Op] | str) -> list[int]:
    """A batch from all over the data, so that sizes which differ are found now."""
    few, plans = data.evenly_spaced(16), plans_of(recipe, data.image)
    spec = LoaderSpec(few, len(few), plans, ("image",), choose_framework("torch", None))
    ((images,),) = EpochRunner(spec)
    return list((images.permute(0, 2, 3, 1) if images.ndim == 4 else images).shape[1:])


def _continued(earlier: Run, request: Request, data: TrainingData) -> Run:
    split = data.training.split
    for name, value in request.given.items():
        had = getattr(earlier.settings, name)
        if name == "model" and _is_model_of(earlier, value):
            continue
        value = min(value, len(split)) if name == "batch_size" else value
        may_change = name == "patience" or (name == "epochs" and value >= len(earlier.history))
        if value != had and not may_change:
            raise UsageError(
                f"The run has {option(name, had) if isinstance(had, Hashable) else had}, and "
                f"cannot resume with {value!r}. Leave that out, or start a new run."
            )
    if differing := differences(earlier.schema, split):
        raise UsageError(
            f"The run read its data with another {listing(map(option, differing))}. Leave that "
            "out, or start a new run."
        )
    if request.size and request.size != earlier.input_shape[0]:
        raise UsageError(
            f"The run has {option('size')} {earlier.input_shape[0]}, and cannot resume with "
            "another."
        )
    changes = {name: request.given[name] for name in request.given.keys() & {"epochs", "patience"}}
    return replace(earlier, settings=replace(earlier.settings, **changes))


def _is_model_of(run: Run, model: str) -> bool:
    """What the run was started from need not exist any longer."""
    if model in (run.settings.model, run.started_from):
        return True
    return source_to_train(model, None).architecture.is_same_as(architecture_of(run))


def _take_validation(run: Run, data: TrainingData, request: Request) -> None:
    """Raises now if its scores could not do what is asked of them."""
    validation, metric = data.validation, run.settings.metric
    if run.validation_data not in (None, data.validation_fingerprint):
        raise UsageError(
            f"The run was validated on other data. Give the same {option('validation')} again."
        )
    run.validation_data, run.validation_split = data.validation_fingerprint, data.validation_name
    if validation is None:
        if asked := request.given.keys() & {"metric", "patience"}:
            raise UsageError(
                f"{option(min(asked))} needs records to validate on, and the run has none. Give "
                f"them as {option('validation')}."
            )
        return
    if run.is_watching_a_test_split and "patience" in request.given:
        raise UsageError(
            f"{option('patience')} would choose an epoch on the test split, whose score would then "
            f"be too high. Hold out other records with {option('val_fraction', 0.1)}, in place of "
            "any that you gave to validate on."
        )
    if metric in validation.undefined_metrics and not run.history:
        raise UsageError(
            f"The validation records do not define {TITLES[metric]}, so it cannot choose an epoch. "
            f"Pass {option('metric', run.task.metric_names[0])}."
        )
    if not isinstance(run.task, ClassificationTask):
        require_room(len(validation.split), len(run.outputs))


def _first_model(run: Run, setup: Setup, source: NetworkSource) -> nn.Module:
    if run.settings.pretrained:
        model = source.to_fine_tune(run)
        if source.has_head_for(run):
            return model
        renew_head(model)
    else:
        model = source.architecture.build(run.input_shape, len(run.outputs))
    # The new head is the model's last layer of that width.
    bias = run.task.first_bias(setup.data.means, setup.class_weights)
    layers = [module for module in model.modules() if isinstance(module, nn.Linear | nn.Conv2d)]
    head = next((one for one in reversed(layers) if len(one.weight) == len(run.outputs)), None)
    if bias is not None and head is not None and head.bias is not None:
        with torch.no_grad():
            head.bias.copy_(torch.from_numpy(bias))
    return model


def _announce(run: Run, model: nn.Module, setup: Setup, has_new_head: bool) -> None:
    settings, data, held_out = run.settings, setup.data.training.split, setup.data.validation
    classes = f"in {len(run.outputs):,} classes"
    if isinstance(run.task, RegressionTask):
        classes = f"with {counted(len(run.outputs), 'value')} each"
    if run.outputs.classes.names or run.outputs.codes:
        classes += f": {listing(run.outputs.captions(), 6)}"
    task = run.task.name + (", with class weights" if settings.class_weights else "")
    if held_out is not None and not run.is_watching_a_test_split:
        task += f"; the best epoch is chosen by {TITLES[settings.metric]}"
    if settings.patience:
        task += f", with a patience of {settings.patience}"
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    start = "pretrained" if settings.pretrained else "from scratch"
    if settings.pretrained and run.started_from:
        start = f"from {run.started_from}"
    if has_new_head:
        start += ", with a new head"
    if settings.freeze:
        start += ", head only"
    validation = f"none. To hold some records out, pass {option('val_fraction', 0.2)}"
    if held_out is not None:
        count = counted(len(held_out.split), "record")
        validation = f"the {run.validation_split} split, {count}: {settings.eval_recipe}"
    batches = f"batches of {settings.batch_size}"
    if settings.balanced:
        batches = f"class-balanced {batches}"
    if settings.shuffle == "blocks":
        batches += ", shuffled by blocks"
    device = str(setup.device)
    if setup.group.size > 1:
        device += f", {setup.group.size} ranks"
    if precision := mixed_precision(setup.device):
        device += f", mixed precision in {precision}"
    smoothing = (
        f"; label smoothing {settings.label_smoothing:g}" if settings.label_smoothing else ""
    )
    where = f"{name_of(data)}, " if data.name else ""
    say_table(
        {
            "data": f"{where}{len(data):,} records {classes}",
            "task": task,
            "model": f"{settings.model}, {start}; {trained:,} weights to train",
            "recipe": settings.recipe or "none",
            "size": " × ".join(map(str, run.input_shape)),
            "validation": validation,
            "optimizer": settings.describe_optimizer(),
            "epochs": f"{settings.epochs}, in {batches}; seed {settings.seed}{smoothing}",
            "device": device,
        }
    )


def _class_weights(run: Run, data: TrainingData) -> Floats | None:
    given, outputs = run.settings.class_weights, run.outputs
    if isinstance(given, bool):
        return run.task.balancing_weights(data.means) if given else None
    if isinstance(given, dict):
        # Only classes that have no names go by their numbers.
        classes = outputs.classes if outputs.classes.names else ClassMap(outputs.captions())
        if unknown := [name for name in given if classes.find(name) is None]:
            raise UsageError(
                f"{option('class_weights')} names {listing(unknown, 5)}, but the classes are "
                f"{listing(outputs.captions())}."
            )
        weights = {classes.find(name): weight for name, weight in given.items()}
        given = [weights.get(output, 1) for output in range(len(outputs))]
    if len(given) != len(outputs):
        raise UsageError(
            f"{option('class_weights')} has {counted(len(given), 'weight')}, for "
            f"{len(outputs):,} classes."
        )
    return np.array(given, np.float64)
