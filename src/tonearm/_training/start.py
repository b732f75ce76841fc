"""From what the user asked for to a run and its model, new or resumed."""

import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tonearm._dataset.reader import some_images
from tonearm._dataset.split import Split
from tonearm._errors import TonearmError, UsageError, counted, listing, option, warn
from tonearm._loading.epochs import EpochRunner
from tonearm._loading.frameworks.choice import choose_framework
from tonearm._loading.spec import LoaderSpec
from tonearm._loading.views import plans_of
from tonearm._recipes.op import Op, eval_recipe_of
from tonearm._recipes.text import to_ops, to_text
from tonearm._training.data import LabelledSplit, name_of, usable_labels
from tonearm._training.metrics import TITLES, Floats
from tonearm._training.models.networks import (
    NetworkSource,
    choose_device,
    mixed_precision,
    renew_head,
)
from tonearm._training.models.opening import architecture_of, source_to_train
from tonearm._training.models.own_models import OWN_MODELS
from tonearm._training.monitor import say_table
from tonearm._training.process_group import ProcessGroup
from tonearm._training.reading import arguments_of, has_float_pixels
from tonearm._training.results import EpochResult
from tonearm._training.runs import CHECKPOINT, Run
from tonearm._training.settings import complete
from tonearm._training.stepper import seed_torch, training_on
from tonearm._training.tasks import ClassificationTask, MultiLabelTask, RegressionTask, Task
from tonearm._training.trainer import Setup, Trainer
from tonearm._training.truth import SplitWithTruth, TargetSplit, match_columns, target_as_json
from tonearm.targets import MultiLabel


@dataclass(frozen=True)
class Request:
    # The settings that were given.
    given: dict[str, Any]
    recipe: list[Op] | None
    size: int | None
    weights: Path | None
    device: str | None
    threads: int | None
    checkpoint_seconds: float
    cache: str | None
    cache_bytes: int | None
    group: ProcessGroup
    image_was_given: bool
    on_epoch: Callable[[EpochResult], object] | None


@dataclass(frozen=True)
class Outputs:
    """What a model must give for the training data."""

    task: Task
    names: list[str] | None
    # The mean truth of each output, which for a class is its share of the records.
    means: Floats
    # As a run stores it.
    target: dict[str, Any] | None = None

    @property
    def count(self) -> int:
        return len(self.means)


def run_training(
    folder: Path,
    earlier: Run | None,
    training: SplitWithTruth,
    held_out: SplitWithTruth | None,
    request: Request,
) -> Run:
    data, validation = training.split, held_out.split if held_out else None
    device = choose_device(request.device)
    outputs = outputs_for(training)
    renumbering = _renumbering(held_out, data, outputs) if held_out else None

    group = request.group
    can_resume = group.from_leader(lambda: earlier is not None and (folder / CHECKPOINT).exists())
    if earlier and earlier.history and not can_resume:
        raise UsageError(
            f"The run has no {CHECKPOINT}, so it cannot go on. Choose another {option('out')}."
        )
    name, source = request.given["model"], None
    if earlier:
        run = _continued(earlier, request, data, outputs)
        recipe = request.recipe if request.recipe is not None else to_ops(run.settings.recipe)
    else:
        source = source_to_train(name, request.weights)
        run, recipe = _new_run(data, outputs, source, request)
    run.task.check(run.settings, run.num_classes)
    if validation is None and (asked := request.given.keys() & {"metric", "patience"}):
        raise UsageError(
            f"{option(min(asked))} needs records to validate on, and the data has no validation or "
            f"test split with labels. Give {option('validation')}, or pack with --val-fraction."
        )
    class_weights = weights_of_classes(run, outputs)
    if group.size > 1 and run.settings.batch_size < 2 * group.size:
        raise UsageError(
            f"The {group.size} ranks share each batch of {run.settings.batch_size}, and each needs "
            f"at least two images. Use fewer ranks, or start with a larger {option('batch_size')}."
        )
    fingerprint = None if validation is None else validation.fingerprint
    if run.validation_data not in (None, fingerprint):
        raise UsageError(
            f"The run was validated on other data. Give the same {option('validation')} again."
        )
    run.validation_data = fingerprint
    run.validation_split = None if validation is None else validation.name or "validation"
    if run.is_watching_a_test_split and "patience" in request.given:
        raise UsageError(
            f"{option('patience')} would choose an epoch on the test split, whose score would then "
            f"be too high. Give other records as {option('validation')}, or leave it out."
        )

    with training_on(device):
        seed_torch(run.settings.seed, device)
        has_new_head = False
        if can_resume:
            model = architecture_of(run).build(run.input_shape, run.num_classes)
        else:
            source = source or source_to_train(run.started_from or name, request.weights)
            model = _first_model(run, outputs, source)
            has_new_head = run.settings.pretrained and not source.has_head_for(run)
        setup = Setup(
            folder,
            data,
            training.labels if isinstance(training, LabelledSplit) else None,
            class_weights,
            validation,
            renumbering,
            recipe,
            device,
            request.threads,
            request.checkpoint_seconds,
            request.cache,
            request.cache_bytes,
            group,
            request.on_epoch,
        )
        trainer = Trainer(run, model, setup)
        trainer.try_shapes(run.input_shape, _input_shape(data, run.settings.eval_recipe))
        if group.leads:
            _announce(run, model, setup, has_new_head)
        if can_resume:
            trainer.resume()
        elif group.leads:
            # At once, so that a run killed in its first minute still knows how it began.
            run.save(folder)
            trainer.save()
        trainer.train()
    return run


def _new_run(
    data: Split, outputs: Outputs, source: NetworkSource, request: Request
) -> tuple[Run, list[Op]]:
    name, has_weights = source.architecture.name, source.has_weights
    given = {"metric": outputs.task.metric_names[0]} | request.given | {"model": name}
    is_own = name in OWN_MODELS
    if not is_own and not has_weights and "pretrained" not in given and request.group.leads:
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
    recipe = request.recipe
    if recipe is None:
        usual, eval_recipe = source.recipes_to_train(some_images(data), request.size)
        recipe = outputs.task.default_recipe(usual)
        if eval_recipe is not None and recipe == usual:
            given.setdefault("eval_recipe", to_text(eval_recipe))
    given["recipe"] = to_text(recipe)
    if "eval_recipe" not in given:
        given["eval_recipe"] = to_text(eval_recipe_of(recipe))

    shape, eval_shape = (_input_shape(data, text) for text in (recipe, given["eval_recipe"]))
    if given["model"] == "softmax" and shape != eval_shape:
        raise UsageError(f"The two recipes must give one shape, not {shape} and {eval_shape}.")
    if not data.source.is_local:
        given.setdefault("shuffle", "blocks")
    settings = complete(given, len(data), torch.Size(shape).numel())
    label = data.schema.label
    offset = label.offset if label else 0
    run = Run(settings, shape, data.options.channels, outputs.count, outputs.names, offset, None)
    run.task, run.target = outputs.task, outputs.target
    run.reading, run.image_was_given = arguments_of(data), request.image_was_given
    run.float_pixels = has_float_pixels(data)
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
    few = data.evenly_spaced(16)
    spec = LoaderSpec(few, len(few), plans_of(recipe), ("image",), choose_framework("torch", None))
    ((images,),) = EpochRunner(spec)
    return list((images.permute(0, 2, 3, 1) if images.ndim == 4 else images).shape[1:])


def _continued(earlier: Run, request: Request, data: Split, outputs: Outputs) -> Run:
    for name, value in request.given.items():
        had = getattr(earlier.settings, name)
        if name == "model" and _is_model_of(earlier, value):
            continue
        value = min(value, len(data)) if name == "batch_size" else value
        may_change = name == "patience" or (name == "epochs" and value >= len(earlier.history))
        if value != had and not may_change:
            raise UsageError(
                f"The run has {option(name, had) if isinstance(had, Hashable) else had}, and "
                f"cannot resume with {value!r}. Leave that out, or start a new run."
            )
    label = data.schema.label
    if (label and label.offset != earlier.label_offset) or outputs.count != earlier.num_classes:
        raise UsageError(
            f"The run was started with other classes or another {option('label_offset')}."
        )
    names, trained = outputs.names or [], earlier.classes or []
    if earlier.target and (names != trained or _keys(outputs.target) != _keys(earlier.target)):
        learned = trained or _keys(earlier.target)
        raise UsageError(
            f"The run was started with another target: {listing(learned)}. "
            f"Leave {option('target')} out, or start a new run."
        )
    if names != trained and sorted(names) == sorted(trained):
        raise UsageError(
            "The run numbered its classes in another order. Give a Dataset with "
            f"classes= in that order: {listing(trained, 6)}."
        )
    # Through JSON, as the run's own has been.
    if earlier.reading != json.loads(json.dumps(arguments_of(data))):
        raise UsageError(f"The run read its records with {earlier.reading}. Pass the same.")
    if request.size and request.size != earlier.input_shape[0]:
        raise UsageError(
            f"The run has {option('size')} {earlier.input_shape[0]}, and cannot resume with "
            "another."
        )
    changes = {name: request.given[name] for name in request.given.keys() & {"epochs", "patience"}}
    return replace(earlier, settings=replace(earlier.settings, **changes))


def _keys(target: dict[str, Any] | None) -> list[str]:
    key = target["key"] if target else []
    return [key] if isinstance(key, str) else list(key)


def _is_model_of(run: Run, model: str) -> bool:
    """What the run was started from need not exist any longer."""
    if model in (run.settings.model, run.started_from):
        return True
    return source_to_train(model, None).architecture.is_same_as(architecture_of(run))


def _first_model(run: Run, outputs: Outputs, source: NetworkSource) -> nn.Module:
    if run.settings.pretrained:
        model = source.to_fine_tune(run.input_shape, run.num_classes)
        if source.has_head_for(run):
            return model
        renew_head(model)
    else:
        model = source.architecture.build(run.input_shape, run.num_classes)
    set_first_bias(model, run, outputs)
    return model


def _announce(run: Run, model: nn.Module, setup: Setup, has_new_head: bool) -> None:
    settings, data, held_out = run.settings, setup.data, setup.validation
    classes = f"in {run.num_classes:,} classes"
    if isinstance(run.task, RegressionTask):
        classes = f"with {counted(run.num_classes, 'value')} each"
    if run.classes:
        classes += f": {listing(run.classes, 6)}"
    task = run.task.name + (", with class weights" if settings.class_weights else "")
    if held_out is not None:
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
    validation = "none: there is no validation or test split with labels"
    if held_out is not None:
        validation = f"{name_of(held_out)}, {len(held_out):,} records: {settings.eval_recipe}"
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
    say_table(
        {
            "data": f"{name_of(data)}, {len(data):,} records {classes}",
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


def outputs_for(training: SplitWithTruth) -> Outputs:
    """Raises if a record's truth cannot be trained on."""
    if isinstance(training, LabelledSplit):
        classes = training.split.classes
        usable_labels(training)
        labels = usable_labels(training, classes.count)
        counts = np.bincount(labels[labels >= 0], minlength=classes.count)
        return Outputs(ClassificationTask(), classes.names, counts / counts.sum())
    training.require_tags()
    task: Task = MultiLabelTask()
    if not isinstance(training.target, MultiLabel):
        # A constant column is only shifted.
        std = np.where(training.std > 0, training.std, 1)
        task = RegressionTask(training.mean.tolist(), std.tolist())
    return Outputs(task, training.names, training.mean, target_as_json(training.target))


def _renumbering(
    held_out: SplitWithTruth, data: Split, outputs: Outputs
) -> Callable[[Any], Any] | None:
    """From the validation records' truth to the training numbering, if the two differ."""
    if isinstance(held_out, TargetSplit):
        held_out.require_tags()
        return match_columns(held_out, outputs.names, outputs.count)
    ours, theirs = data.classes.names or [], held_out.split.classes.names or []
    pairs = enumerate(zip(ours, theirs, strict=False))
    if all(a == b or str(label) in (a, b) for label, (a, b) in pairs):
        usable_labels(held_out, data.classes.count)
        return None
    numbers = {name: label for label, name in enumerate(ours)}
    present = set(usable_labels(held_out, len(theirs)).tolist()) - {-1}
    if unknown := sorted({theirs[label] for label in present} - numbers.keys()):
        raise TonearmError(f"The training data lacks these validation classes: {listing(unknown)}.")
    return np.array([numbers.get(name, -1) for name in theirs], np.int64).take


def weights_of_classes(run: Run, outputs: Outputs) -> Floats | None:
    given = run.settings.class_weights
    if isinstance(given, bool):
        return run.task.balancing_weights(outputs.means) if given else None
    if isinstance(given, dict):
        names = outputs.names or [str(label + run.label_offset) for label in range(outputs.count)]
        if unknown := sorted(given.keys() - set(names)):
            raise UsageError(
                f"{option('class_weights')} names {listing(unknown, 5)}, but the classes are "
                f"{listing(names)}."
            )
        given = [given.get(name, 1) for name in names]
    if len(given) != outputs.count:
        raise UsageError(
            f"{option('class_weights')} has {counted(len(given), 'weight')}, for "
            f"{outputs.count:,} classes."
        )
    return np.array(given, np.float64)


def set_first_bias(model: nn.Module, run: Run, outputs: Outputs) -> None:
    """For a new head, which is the model's last layer of that width."""
    bias = run.task.first_bias(outputs.means, weights_of_classes(run, outputs))
    layers = [module for module in model.modules() if isinstance(module, nn.Linear | nn.Conv2d)]
    head = next((layer for layer in reversed(layers) if len(layer.weight) == outputs.count), None)
    if bias is not None and head is not None and head.bias is not None:
        with torch.no_grad():
            head.bias.copy_(torch.from_numpy(bias))
