"""Whole runs: what they leave in their folder, how long they last, and how they stop."""

import errno
import json
import os
import resource
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import uwaga
from tests.support import reference, save_with_tokenizer
from tests.training.runs import (
    SMALL,
    TEXTS,
    after_update,
    checkpoint_every_step,
    contents,
    records,
    same_weights,
    trained,
    weights,
)
from uwaga import UwagaError
from uwaga.training import pace
from uwaga.training.folder import CHECKPOINT, RUN, claimed
from uwaga.training.learner import Learner, Score
from uwaga.training.objectives.task import Task
from uwaga.training.plot import plot


def test_a_run_returns_a_better_model_and_leaves_its_logs(tiny, tiny_folder, tmp_path):
    random, threads, out = torch.get_rng_state(), torch.get_num_threads(), tmp_path / "new" / "run"
    with torch.no_grad():
        model = uwaga.train(tiny_folder, TEXTS, out=out, steps=30, eval_every=10, dropout=0.1, **SMALL)
    assert torch.get_rng_state().equal(random)
    assert torch.get_num_threads() == threads
    assert sum(model.score(text := TEXTS[0]["text"])) > sum(tiny.score(text)) + 20
    names = {each.name for each in out.iterdir()} - {each.name for each in tiny_folder.iterdir()}
    assert names == {RUN, "metrics.jsonl", "loss.png", "tensorboard"}
    assert [each["step"] for each in records(out, "loss")] == list(range(1, 31))
    assert [each["step"] for each in records(out, "eval_loss")] == [10, 20, 30]
    events = EventAccumulator(str(out / "tensorboard")).Reload()
    for tag, key in (("train/loss", "loss"), ("train/lr", "lr"), ("eval/loss", "eval_loss")):
        got = [number for each in events.Scalars(tag) for number in (each.step, each.value)]
        assert got == pytest.approx([number for each in records(out, key) for number in (each["step"], each[key])])
    with Image.open(out / "loss.png") as picture:
        assert {(0x2A, 0x6F, 0xDB), (0xE0, 0x66, 0x1A)} <= {colour for _, colour in picture.getcolors(1 << 20)}


@pytest.mark.parametrize("losses", [[0.0], [2.0, 2.0], [1e9, 3.0, 1e-9], [1e30] * 3])
def test_any_losses_can_be_drawn(losses):
    assert plot([{"step": step, "loss": loss} for step, loss in enumerate(losses, 1)]).size == (800, 480)


@pytest.mark.parametrize(
    "scores", [[(3, None), (1, None), (2, None)], [(1, 50), (3, 60), (2, 55)], [(2, 60), (1, 60), (3, 60)]]
)
def test_the_best_model_is_kept(tiny_folder, tmp_path, monkeypatch, scores):
    scores, norms = iter(scores), {}
    monkeypatch.setattr(Learner, "score", lambda *_: Score(*next(scores)))
    after_update(monkeypatch, lambda learner, step: norms.update({step: learner.network.norm.weight.clone()}))
    assert trained(tiny_folder, tmp_path, steps=6, eval_every=2)["best_step"] == 4
    assert weights(tmp_path)["model.norm.weight"].equal(norms[4])


def test_epochs_count_the_last_partial_batch(tiny_folder, tmp_path):
    one, two = (trained(tiny_folder, tmp_path / str(count), epochs=count, batch_size=31) for count in (1, 2))
    assert (two["steps"], two["tokens"], two["epochs"]) == (2 * one["steps"], 2 * one["tokens"], 2)


@pytest.fixture
def clock(monkeypatch):
    """It moves only when the test says so, except that a pass, an update and a save each take their time."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.spend = lambda seconds: setattr(clock, "now", clock.now + seconds)
    for module in ("options", "pace", "learner"):
        monkeypatch.setattr(f"uwaga.training.{module}.time", clock)
    costing(monkeypatch, clock, Task, "loss", 0.25)
    after_update(monkeypatch, lambda *_: clock.spend(0.75))
    costing(monkeypatch, clock, uwaga.checkpoint, "save", 0.5)
    return clock


def costing(monkeypatch, clock, owner, name, seconds):
    work = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: clock.spend(seconds) or work(*given, **named))


def test_minutes_cover_the_whole_run_and_its_schedule(tiny_folder, tmp_path, monkeypatch, clock):
    costing(monkeypatch, clock, uwaga.training.running, "prepare", 20)
    result = trained(tiny_folder, tmp_path, minutes=2, batch_size=16)
    assert 115 < clock.now <= 120
    assert result["steps"] > 85
    rates = [each["lr"] / SMALL["lr"] for each in records(tmp_path, "lr")]
    assert max(rates[0], rates[-1]) < 0.05 < 0.9 < max(rates)
    assert len(records(tmp_path, "eval_loss")) > 1


def test_a_timed_run_samples_held_out_data_that_would_take_too_long(tiny_folder, tmp_path, monkeypatch, clock, capsys):
    lessons, score = [], Learner.score

    def watched(learner, examples, parts):
        lessons.append([])
        return score(learner, examples, (lessons[-1].append(part) or part for part in parts))

    monkeypatch.setattr(Learner, "score", watched)
    trained(tiny_folder, tmp_path, minutes=0.5, eval=TEXTS, batch_size=1, pass_tokens=24, eval_every=10)
    assert clock.now <= 30
    assert len(lessons) > 1
    assert all(each == lessons[0] for each in lessons)
    assert "evaluations take a sample" in capsys.readouterr().err


def test_too_few_minutes_still_give_a_model(tiny_folder, tmp_path, capsys):
    assert trained(tiny_folder, tmp_path, minutes=1e-6)["steps"] == 1
    assert "only one step" in capsys.readouterr().err
    assert not same_weights(tmp_path, tiny_folder)


def test_evaluations_take_a_small_share():
    assert pace.spacing(100_000, 1000, 10_000, 10**6) == 100_000 / pace.EVALUATIONS
    assert pace.spacing(100, 1000, 60_000, 10**8) == 100


def test_a_bfloat16_checkpoint_learns_at_a_low_rate(tmp_path):
    """R6"""
    base = save_with_tokenizer(reference().bfloat16(), tmp_path / "base")
    trained(base, tmp_path / "out", steps=2, lr=1e-5)
    assert (weights(tmp_path / "out")["model.norm.weight"] != weights(base)["model.norm.weight"].float()).all()


@pytest.mark.parametrize(("precision", "narrow"), [("auto", True), ("float32", False)])
def test_bfloat16_is_used_where_the_processor_has_it(tiny_folder, tmp_path, monkeypatch, precision, narrow):
    losses, options = [], {"steps": 1, "batch_size": 1, "eval": TEXTS[-1:], "precision": precision}
    for able in (False, True):
        monkeypatch.setattr("uwaga.training.hardware.TARGET", SimpleNamespace(multiplies_bfloat16=able))
        losses.append(trained(tiny_folder, tmp_path / str(able), **options)["eval_loss"])
    assert (losses[0] != losses[1]) == narrow
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


def test_nothing_is_overwritten_unasked(tiny_folder, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for asked, message in (({}, "other files, such as notes.txt"), ({"resume": True}, "no run to resume")):
        with pytest.raises(UwagaError, match=message):
            trained(tiny_folder, tmp_path, **asked)
    with pytest.raises(UwagaError, match="it is a file"):
        trained(tiny_folder, tmp_path / "notes.txt", overwrite=True)
    assert len(contents(tmp_path)) == 1
    trained(tiny_folder, tmp_path, steps=3, overwrite=True)
    finished = contents(tmp_path)
    with pytest.raises(UwagaError, match="finished run"):
        trained(tiny_folder, tmp_path)
    with pytest.raises(UwagaError, match="no file"):
        trained(tiny_folder, tmp_path, data="missing.txt", overwrite=True)
    assert contents(tmp_path) == finished
    trained(tiny_folder, tmp_path, steps=2, overwrite=True)
    assert len(records(tmp_path, "loss")) == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_run_that_never_begins_leaves_no_folder(tiny_folder, tmp_path):
    with pytest.raises(UwagaError, match="names no layer"):
        trained(tiny_folder, tmp_path / "a" / "b", lora=2, lora_targets="nothing")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("option", "message"),
    [({"batch_size": 1}, "--batch-size must be at least 2"), ({"smoothing": 0.1}, "no labels to smooth")],
)
def test_options_that_make_no_sense_for_negatives(tmp_path, option, message):
    pairs = [(one["text"], other["text"]) for one, other in pairwise(TEXTS)]
    with pytest.raises(UwagaError, match=message):
        trained(None, tmp_path, preset="bert-tiny", task="contrastive", data=pairs, eval=None, **option)


def test_two_runs_cannot_share_a_folder(tiny_folder, tmp_path):
    with claimed(tmp_path, resume=False, overwrite=False), pytest.raises(UwagaError, match="another run"):
        trained(tiny_folder, tmp_path, overwrite=True)


def test_a_model_trains_in_its_own_folder(tiny_folder, folder, tmp_path):
    """L4"""
    loaded = uwaga.load(folder)
    before = loaded.logits([1, 2, 3])
    with pytest.raises(UwagaError, match="needs as its base"):
        trained(folder, folder, lora=2, overwrite=True)
    assert contents(folder) == contents(tiny_folder)
    trained(folder, folder, overwrite=True)
    trained(tiny_folder, tmp_path / "elsewhere")
    assert same_weights(folder, tmp_path / "elsewhere")
    assert loaded.logits([1, 2, 3]).equal(before)


def test_an_adapter_is_trained_and_trained_further(tiny, tiny_folder, tmp_path):
    first = trained(tiny_folder, tmp_path / "first", lora=4, lr=0.02)
    further = trained(tmp_path / "first", tmp_path / "further", lr=0.01)
    assert further["eval_loss"] < first["eval_loss"]
    assert weights(tmp_path / "further").keys() == weights(tmp_path / "first").keys()
    adapter = json.loads((tmp_path / "further" / "adapter_config.json").read_text())
    assert os.path.samefile(adapter["base_model_name_or_path"], tiny_folder)
    assert sum(uwaga.load(tmp_path / "further").score(text := TEXTS[0]["text"])) > sum(tiny.score(text))


@pytest.mark.parametrize("step", [5, 6])
def test_a_loss_that_is_not_finite_spares_the_last_good_checkpoint(tiny_folder, tmp_path, monkeypatch, step):
    trained(tiny_folder, tmp_path / "unbroken", eval_every=3)
    with monkeypatch.context() as patch:
        checkpoint_every_step(patch)
        after_update(patch, lambda learner, at: at == step and learner.network.norm.weight.data.fill_(torch.nan))
        with pytest.raises(UwagaError, match=r"loss is nan at step 6.*--lr"):
            trained(tiny_folder, tmp_path / "out", eval_every=3)
    assert uwaga.load(tmp_path / "out").logits([1, 2]).isfinite().all()
    trained(tiny_folder, tmp_path / "out", eval_every=3, resume=True)
    assert same_weights(tmp_path / "out", tmp_path / "unbroken")


@pytest.mark.parametrize("room", [0, 10_000])
def test_a_full_disk_spares_the_last_checkpoint(tiny_folder, tmp_path, monkeypatch, room):
    """A limit on the size of files makes writes fail part of the way, as a full disk does."""
    out, limits, kept = tmp_path / "out", resource.getrlimit(resource.RLIMIT_FSIZE), {}
    trained(tiny_folder, tmp_path / "unbroken")

    def fill_the_disk(learner, step):
        if step == 5:
            kept.update({name: (out / name).read_bytes() for name in (CHECKPOINT, "model.safetensors")})
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))

    with monkeypatch.context() as patch:
        checkpoint_every_step(patch)
        after_update(patch, fill_the_disk)
        try:
            with pytest.raises(UwagaError, match=f"{os.strerror(errno.EFBIG)}.*--resume"):
                trained(tiny_folder, out)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all((out / name).read_bytes() == content for name, content in kept.items())
    assert not list(out.glob(".saving-*"))
    trained(tiny_folder, out, resume=True)
    assert same_weights(out, tmp_path / "unbroken")
