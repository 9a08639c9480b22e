"""One run from end to end: claim the folder, prepare the data and the network, and begin or go on."""

import hashlib
import json
import math
import signal
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

import torch

from uwaga import checkpoint, machine
from uwaga.checkpoint import adapters
from uwaga.data import Layout
from uwaga.errors import UwagaError, whole
from uwaga.model.loading import device_named
from uwaga.nn import Stack, outline
from uwaga.ops.cpu.threads import MAX_THREADS
from uwaga.ops.eager import fill
from uwaga.progress import note
from uwaga.training import state
from uwaga.training.explorer import Explorer
from uwaga.training.folder import Folder, claimed
from uwaga.training.hardware import Hardware
from uwaga.training.interruptions import Interrupted, deferred
from uwaga.training.learner import Learner
from uwaga.training.logs import Logs
from uwaga.training.loop import Loop
from uwaga.training.objectives.policy import Policy
from uwaga.training.objectives.rewarded import Rewarded
from uwaga.training.options import Options, flag
from uwaga.training.order import Order
from uwaga.training.pace import Minutes, Pace, Standing, Steps, spacing
from uwaga.training.preparing import Prepared, prepare
from uwaga.training.recipes import UNRECORDED, UNTUNED, Recipe, Start, recipe_for, resumed

Facts = dict[str, Any]
DIGESTS = {"data": "other data", "eval": "other held-out data", "model": "another model", "shape": "another config"}
DIGESTS |= {"reward": "another --reward", "pretrain": "other data for --pretrain"}


def run(options: Options) -> Facts:
    """Returns what the finished run came to."""
    threads = whole("--threads", options.threads or min(machine.threads(), MAX_THREADS), 1, MAX_THREADS)
    hardware = Hardware(device_named(options.device))
    try:
        with claimed(options.out, options.resume, options.overwrite) as folder, hardware.in_use(threads):
            hardware.seed(options.seed)
            return Run(options, folder, hardware).finish()
    except OSError as error:
        raise UwagaError(
            f"cannot write to {options.out}: {error.strerror or error}. What it holds is intact; "
            "put that right, and go on with --resume"
        ) from error
    except Interrupted as stop:
        number = stop.number
    signal.raise_signal(number)
    raise UwagaError(f"training was stopped by {signal.Signals(number).name}; go on with --resume")


class Run:
    def __init__(self, options: Options, folder: Folder, hardware: Hardware) -> None:
        """Changes nothing that the folder holds."""
        self._options, self._folder = options, folder
        prepared = self._prepared = prepare(
            model=options.model,
            preset=options.preset,
            overrides=options.set,
            revision=options.revision,
            data=options.data,
            eval_data=options.eval,
            task=options.task,
            column=options.column,
            source=options.source,
            target=options.target,
            tokenizer=options.tokenizer,
            max_length=options.max_length,
            seed=options.seed,
            layout=Layout(options.format, options.header, options.quoted, options.sheet),
            encoding=options.encoding,
            terms=options.terms,
            folder=folder.corpus,
        )
        source, sizes = prepared.source, prepared.train.sizes
        self._start: Start = (
            "lora" if options.lora or source.adapter else "scratch" if prepared.from_scratch else "full"
        )
        self._in_place = folder.is_at(options.model)
        if self._start == "lora" and source.origin and folder.is_at(source.origin.folder):
            raise UwagaError(f"{folder.path} holds the model that the adapter needs as its base; choose another --out")
        if self._in_place and isinstance(prepared.objective, Policy):
            raise UwagaError(f"{folder.path} holds the model that {prepared.task} keeps close to; choose another --out")
        recipe = recipe_for(options, prepared.task, self._start, source.config, float(sizes.mean()), hardware)
        earlier = ((options.resume and folder.run()) or {}).get("settings")
        recipe = resumed(recipe, options, earlier) if earlier else recipe
        if refused := [name for name in prepared.objective.refuses if getattr(recipe, name)]:
            raise UwagaError(f"{prepared.task} needs the model's own probabilities, so {flag(refused[0])} must be 0")
        if options.smoothing and not prepared.objective.splits:
            raise UwagaError(f"{prepared.task} has no labels to smooth; drop --smoothing")
        if recipe.batch_size == 1 and not prepared.objective.splits:
            raise UwagaError(f"{prepared.task} compares the examples of a batch, so --batch-size must be at least 2")
        self._order = Order(len(sizes), recipe.batch_size, options.seed)
        self._steps = None if options.minutes else options.steps or math.ceil(recipe.epochs * self._order.epoch_steps)
        if earlier and not (options.minutes or options.steps or options.epochs):
            self._steps = earlier.get("steps") or self._steps
        self._network, dtype = (
            _network(options, prepared, self._start, hardware),
            hardware.arithmetic(options.precision),
        )
        prepared.objective.begin(self._network)
        kind = Explorer if isinstance(prepared.objective, Rewarded) else Learner
        self._learner = kind(self._network, prepared.objective, recipe, dtype, options.recompute, prepared.new)
        self._settings = self._settled(recipe)

    def finish(self) -> Facts:
        folder, learner = self._folder, self._learner
        if earlier := self._options.resume and folder.run():
            self._check_same(earlier["settings"])
            self._settings = earlier["settings"]
            if earlier.get("result"):
                note(f"The run in {folder.path} has already finished.")
                folder.shed()
                return dict(earlier["result"])
        else:
            folder.checkpoint.unlink(missing_ok=True)
            folder.record(self._settings)
        standing = state.restore(folder, learner)
        if self._in_place and not folder.checkpoint.exists():  # the weights that it starts from are about to go
            state.save(folder, learner, standing)
        self._announce(standing)
        with deferred() as check, closing(Logs(folder, standing.records)) as logs:
            pace, sides = self._pace(standing), (self._prepared.train, self._prepared.held_out)
            Loop(learner, *sides, self._order, self._options.seed, pace, folder, logs, self._saver(), check).run()
            folder.record(self._settings, result := self._result(standing, pace.now(), logs))
            folder.shed()
        if self._options.minutes and standing.step == 1:
            note("--minutes left time for only one step after starting up; give it more.")
        return result

    def _pace(self, standing: Standing) -> Pace:
        options, prepared = self._options, self._prepared
        held_out = int(prepared.held_out.sizes.sum())
        if self._steps is None:
            assert options.minutes
            return Minutes(standing, options.began, options.eval_every, options.minutes, held_out)
        step_tokens = float(prepared.train.sizes.sum()) / self._order.epoch_steps
        every = options.eval_every or spacing(self._steps, step_tokens, held_out, _count(self._network.parameters()))
        return Steps(standing, options.began, every, self._steps)

    def _saver(self) -> Callable[[], None]:
        path, source, network = self._folder.path, self._prepared.source, self._network
        if self._start == "lora":
            return partial(adapters.save, path, source, network)
        return partial(checkpoint.save, path, source, lambda name: iter([network.get_parameter(name).detach().cpu()]))

    def _settled(self, recipe: Recipe) -> Facts:
        """All that decides the result. Files count by their content, so they may move."""
        options, prepared = self._options, self._prepared
        sample = hashlib.blake2b(digest_size=8)
        for name, _ in (self._network if prepared.source.adapter else prepared.source.outline).named_parameters():
            if not prepared.from_scratch and name not in prepared.new:
                sample.update(
                    self._network.get_parameter(name).detach().flatten()[::997].bfloat16().float().cpu().numpy().data
                )
        shape = json.dumps(prepared.source.settings.values, sort_keys=True, default=str)
        asked = ("seed", "max_length", "lora", "lora_targets", "minutes", "eval_every", "precision")
        settings = {
            "task": prepared.task,
            **{name: getattr(options, name) for name in asked},
            "data": prepared.train.digest,
            "eval": prepared.held_out.digest,
            "model": options.preset or sample.hexdigest(),
            "shape": hashlib.blake2b(shape.encode(), digest_size=8).hexdigest(),
            **{name: value for name, value in asdict(recipe).items() if name not in UNRECORDED},
            **prepared.objective.terms,
            "steps": self._steps,
        }
        return dict(json.loads(json.dumps(settings)))

    def _check_same(self, earlier: Mapping[str, Any]) -> None:
        earlier = {**UNTUNED, **earlier}
        for name, value in self._settings.items():
            if earlier.get(name) != value and not (self._in_place and name in ("model", "shape")):
                had, has = ("unset" if each is None else each for each in (earlier.get(name), value))
                other = DIGESTS.get(name, f"{flag(name)} {had}, not {has}")
                raise UwagaError(
                    f"the run in {self._folder.path} began with {other}; resume with the same data and options, "
                    "or start again with --overwrite"
                )

    def _announce(self, standing: Standing) -> None:
        recipe, minutes = self._learner.recipe, self._options.minutes
        trained, held = _count(self._learner.parameters.values()), _count(self._network.parameters())
        share = f"{trained:,} of {held:,}" if trained < held else f"{trained:,}"
        length = f"{minutes:g} minutes" if minutes else f"{self._steps:,} steps"
        note(
            f"Training {share} parameters for {length}, with {recipe.optimizer} at a rate of {recipe.lr:.2g}; "
            f"an epoch is {self._order.epoch_steps:,} steps of {recipe.batch_size:,} examples."
        )
        if self._options.resume:
            note(f"Going on after step {standing.step:,}." if standing.step else "There are no steps to resume yet.")

    def _result(self, standing: Standing, seconds: float, logs: Logs) -> Facts:
        scored = (record for record in logs.records if record["step"] == standing.best_step)
        result = {
            "task": self._prepared.task,
            "steps": standing.step,
            "epochs": round(standing.step / self._order.epoch_steps, 2),
            "tokens": standing.tokens,
            "seconds": round(seconds, 1),
            "best_step": standing.best_step,
            "eval_loss": standing.best_loss,
            "eval_accuracy": standing.best_accuracy,
            **{name: best[name] for best in scored for name in best if name.startswith("eval_")},
        }
        return {name: value for name, value in result.items() if value is not None}


def _network(options: Options, prepared: Prepared, start: Start, hardware: Hardware) -> Stack:
    source = prepared.source
    network = outline(source.config)
    needed = 4 * _count(network.parameters())
    hardware.require_memory("in float32, the network", needed, "choose a smaller model")
    fill(network, source.blocks, torch.float32, hardware.device)
    if start == "lora":
        adapters.attach(source, network, options.lora or 0, options.seed, options.lora_targets, also=prepared.new)
    return network


def _count(parameters: Iterable[torch.Tensor]) -> int:
    return sum(each.numel() for each in parameters)
