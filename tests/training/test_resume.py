"""R5: however a run is stopped, it goes on to the weights of an unbroken one."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import uwaga
from tests.support import edit_json, reference, save_with_tokenizer
from tests.test_cli import ROOT
from tests.training.runs import TEXTS, after_update, contents, interrupted, records, same_weights, trained
from uwaga import UwagaError
from uwaga.training.folder import CHECKPOINT, RUN
from uwaga.training.order import Order, derived

HARD = {"dropout": 0.1, "optimizer": "muon", "batch_size": 31, "pass_tokens": 500, "steps": 7, "eval_every": 3}
CHILD = """
import os, sys, pytest
from pathlib import Path
from tests.training import runs
patch, number = pytest.MonkeyPatch(), int(sys.argv[3])
if number == 9:
    runs.checkpoint_every_step(patch)
runs.after_update(patch, lambda learner, step: step == 5 and os.kill(os.getpid(), number))
runs.trained(Path(sys.argv[1]), Path(sys.argv[2]), **{})
"""


@pytest.fixture(scope="module")
def unbroken(tiny_folder, tmp_path_factory):
    trained(tiny_folder, out := tmp_path_factory.mktemp("unbroken"), **HARD)
    return out


@pytest.fixture
def stopped(tiny_folder, tmp_path):
    return interrupted(tiny_folder, tmp_path / "stopped", 4, **HARD)


def history(folder):
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("train/loss")
    logged = [(each["step"], each[key]) for key in ("loss", "eval_loss") for each in records(folder, key)]
    return logged, [(each.step, each.value) for each in events]


def test_a_kill_before_any_file_is_swapped_in(tiny_folder, tmp_path, monkeypatch, unbroken):
    """A copy of the folder at that moment is what the kill would leave, and it has moved too."""
    out, copies, replace = tmp_path / "out", [], os.replace

    def copy_first(source, target):
        if str(target).endswith((".safetensors", RUN, "metrics.jsonl")):
            copies.append(shutil.copytree(out, tmp_path / f"copy{len(copies)}"))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr("uwaga.training.loop.Loop._checkpoint_is_due", lambda loop: loop.standing.step in (2, 3, 5))
        patch.setattr(os, "replace", copy_first)
        result = trained(tiny_folder, out, **HARD)
    assert len(copies) >= 10
    for copy in (*copies, out, tmp_path / "not-yet-made"):
        assert trained(tiny_folder, copy, **HARD, resume=True) | {"seconds": 0} == result | {"seconds": 0}
        assert same_weights(copy, unbroken)
        assert history(copy) == history(unbroken)
        assert contents(copy).keys() == contents(unbroken).keys()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_real_signal(tiny_folder, tmp_path, unbroken, capsys, number):
    arguments = [CHILD.format(HARD), tiny_folder, tmp_path, str(int(number))]
    child = subprocess.run([sys.executable, "-c", *arguments], cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert child.returncode == -number, child.stderr
    uwaga.load(tmp_path)
    with pytest.raises(UwagaError, match=r"unfinished run.*--resume"):
        trained(tiny_folder, tmp_path, **HARD)
    trained(tiny_folder, tmp_path, **HARD, resume=True)
    assert f"after step {4 if number == signal.SIGKILL else 5}" in capsys.readouterr().err
    assert same_weights(tmp_path, unbroken)


@pytest.mark.parametrize("step", [1, 3, 7])
def test_ctrl_c_saves_first(tiny_folder, tmp_path, unbroken, capsys, step):
    interrupted(tiny_folder, tmp_path, step, **HARD)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not same_weights(tmp_path, tiny_folder)
    with open(tmp_path / "metrics.jsonl", "a") as file:
        file.write('{"step": 8, "sec')
    trained(tiny_folder, tmp_path, **HARD, resume=True)
    assert f"Going on after step {step}" in capsys.readouterr().err
    assert same_weights(tmp_path, unbroken)
    assert history(tmp_path) == history(unbroken)


def test_a_run_in_another_thread_leaves_signals_alone(tiny_folder, tmp_path, unbroken):
    (thread := threading.Thread(target=trained, args=(tiny_folder, tmp_path), kwargs=HARD)).start()
    thread.join()
    assert same_weights(tmp_path, unbroken)


@pytest.mark.parametrize(
    "options",
    [
        {"lora": 2},
        {"model": None, "preset": "gpt-tiny", "set": {"width": 32, "layers": 1, "heads": 2}, "eval": None},
        {"model": None, "preset": "bert-tiny", "set": {"width": 32, "layers": 1, "heads": 2}, "task": "electra"},
    ],
    ids=["lora", "scratch", "extras"],
)
def test_every_kind_of_run_resumes(tiny_folder, tmp_path, options):
    options = {**HARD, **options}
    model = options.pop("model", tiny_folder)
    trained(model, tmp_path / "unbroken", **options)
    trained(model, interrupted(model, tmp_path / "out", 4, **options), **options, resume=True)
    assert same_weights(tmp_path / "out", tmp_path / "unbroken")


def test_a_run_in_its_models_own_folder_resumes(folder, monkeypatch, unbroken):
    """The first weights are gone by the time that it dies, and it has left no checkpoint but the first."""
    with monkeypatch.context() as patch:
        after_update(patch, lambda learner, step: step == 5 and sys.exit())
        with pytest.raises(SystemExit):
            trained(folder, folder, **HARD, overwrite=True)
    trained(folder, folder, **HARD, resume=True)
    assert same_weights(folder, unbroken)


def test_a_timed_run_resumes_with_the_time_that_is_left(tiny_folder, tmp_path):
    interrupted(tiny_folder, tmp_path, 2, minutes=60)
    edit_standing(tmp_path, seconds=3600)
    assert trained(tiny_folder, tmp_path, minutes=60, resume=True)["steps"] == 3


def test_other_data_or_settings_are_refused(tiny_folder, folder, tmp_path, stopped, unbroken):
    kept = (stopped / CHECKPOINT).read_bytes()
    other = save_with_tokenizer(reference(seed=1), tmp_path / "other")
    for model, changes, message in (
        (tiny_folder, {"data": [{"text": "x"}, *TEXTS[1:50]]}, "other data"),
        (tiny_folder, {"eval": TEXTS[51:]}, "other held-out data"),
        (tiny_folder, {"lr": 0.1}, "--lr 0.003, not 0.1"),
        (tiny_folder, {"steps": 9}, "--steps 7, not 9"),
        (tiny_folder, {"seed": 1}, "--seed 0, not 1"),
        (tiny_folder, {"lora": 2}, "--lora unset, not 2"),
        (other, {}, "another model"),
    ):
        with pytest.raises(UwagaError, match=message):
            trained(model, stopped, **HARD | changes, resume=True)
    assert (stopped / CHECKPOINT).read_bytes() == kept
    trained(folder, stopped, **HARD, resume=True, recompute=True)  # a copy of the model
    assert same_weights(stopped, unbroken)


def header(folder):
    with safe_open(folder / CHECKPOINT, "pt") as file:
        return file.metadata()


def edit_header(folder, **changes):
    tensors = {name: each.clone() for name, each in load_file(folder / CHECKPOINT).items()}
    save_file(tensors, folder / CHECKPOINT, header(folder) | changes)


def edit_standing(folder, **changes):
    edit_header(folder, standing=json.dumps(json.loads(header(folder)["standing"]) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_header(folder, format_version="2"), "format version 2"),
        (lambda folder: edit_json(folder / RUN, format_version=2), "format version 2"),
        (lambda folder: edit_json(folder / RUN, "settings"), "damaged"),
        (lambda folder: edit_header(folder, standing="[]"), "damaged"),
        (lambda folder: os.truncate(folder / CHECKPOINT, 50_000), "cut off"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_is_an_error(tiny_folder, stopped, damage, message):
    damage(stopped)
    with pytest.raises(UwagaError, match=message):
        trained(tiny_folder, stopped, **HARD, resume=True)
    trained(tiny_folder, stopped, steps=1, overwrite=True)


def test_the_stored_format_is_pinned(stopped):
    """A change to any of this strands unfinished runs, so it needs a new FORMAT_VERSION."""
    assert (RUN, CHECKPOINT) == ("uwaga-run.json", "uwaga-checkpoint.safetensors")
    run = json.loads((stopped / RUN).read_text())
    assert (run.pop("format_version"), run.pop("result"), *run) == (1, None, "settings")
    assert " ".join(sorted(run["settings"])) == (
        "batch_size betas clip data dropout eps eval eval_every head_boost lora lora_targets lr max_length minutes "
        "model optimizer pass_tokens precision schedule seed shape smoothing steps task warmup warmup_share "
        "weight_decay"
    )
    assert header(stopped).keys() == {"format_version", "standing"}
    assert header(stopped)["format_version"] == "1"
    standing = json.loads(header(stopped)["standing"])
    assert " ".join(sorted(standing)) == (
        "best_accuracy best_loss best_step done loss_count loss_sum records scored_parts scored_step "
        "seconds step tokens"
    )
    assert [standing[key] for key in ("step", "done", "records", "scored_step", "best_step")] == [4, 4 / 7, 5, 3, 3]
    names = load_file(stopped / CHECKPOINT).keys()
    assert {name for name in names if name.endswith(("network.norm.weight", "0.mixer.project.weight"))} == {
        *(f"{kind}/network.norm.weight" for kind in ("weight", "mean", "square")),
        *(f"{kind}/network.blocks.0.mixer.project.weight" for kind in ("weight", "momentum")),
    }
    assert (Order(10, 4, 7).picks(4), derived(7, "dropout", 5)) == ([3, 7, 1, 8], 938406078)
