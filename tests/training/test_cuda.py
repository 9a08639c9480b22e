"""Training on the ops for a GPU: on one where there is one, and with the same ops on the CPU."""

import pytest
import torch

import uwaga
from tests.support import error, perturb
from tests.training import lessons
from tests.training.runs import TEXTS, after_update, records, trained, weights
from tests.training.test_objectives import CASES, IMAGE
from uwaga.errors import UwagaError
from uwaga.ops.cuda.training import tuned
from uwaga.training.learner import Learner
from uwaga.training.recipes import Recipe

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
RECIPE = Recipe(lr=1e-3, batch_size=6, epochs=1, smoothing=0.1, pass_tokens=10_000)
EVERY = CASES | {
    **{name: (f"{name}-tiny", lessons.repetitions(), {}) for name in ("gpt", "mamba", "rwkv", "lstm")},
    "jamba": ("jamba-tiny", lessons.repetitions(), {"overrides": {"layers": 2}}),
    "lstm attention": ("lstm-tiny", lessons.translations(), {}),
    "swin": ("swin-tiny", lessons.pictures(side=16), {"overrides": IMAGE | {"image_size": 16, "window": 2}}),
    "alibi, grouped": ("gpt-tiny", lessons.repetitions(), {"overrides": {"positions": "alibi", "kv_heads": 1}}),
    "grouped": ("llama-tiny", lessons.repetitions(), {"overrides": {"kv_heads": 1}}),
    "window": ("gpt3-125m", lessons.repetitions(), {"overrides": {"layers": 2, "window": 4, "vocabulary": 300}}),
}
WAYS = [
    ("cpu", torch.float32, 1e-4),
    pytest.param("cuda", torch.float32, 1e-4, marks=needs_gpu),
    pytest.param("cuda", torch.bfloat16, 0.1, marks=needs_gpu),
]


def found(prepared, device, dtype=torch.float32, recompute=False):
    network = perturb(lessons.built(prepared.source)).to(device)
    learner = Learner(network, prepared.objective, RECIPE, dtype, recompute)
    slope = learner.slope(prepared.train, range(6), 0, lambda: None)
    slopes = torch.cat([each.grad.flatten().cpu() for each in learner.parameters.values() if each.grad is not None])
    learner.update(slope._replace(terms=0), 1, 0.0)
    return slope.loss, slopes


@pytest.mark.parametrize(("device", "dtype", "tolerance"), WAYS)
@pytest.mark.parametrize("name", EVERY)
def test_losses_and_gradients_equal_the_forms(tmp_path, name, device, dtype, tolerance):
    preset, data, options = EVERY[name]
    prepared = lessons.small(tmp_path, preset, data[:30], **options)
    loss, slopes = found(prepared, "cpu")
    with tuned(torch.device(device)):
        got = found(prepared, device, dtype, recompute=name == "seq2seq")
    assert got[0] == pytest.approx(loss, rel=tolerance / 5)
    assert (got[1] - slopes).norm() < tolerance * slopes.norm()


@needs_gpu
@pytest.mark.parametrize("options", [{}, {"lora": 4}, {"optimizer": "muon"}])
def test_a_run_on_a_gpu_follows_one_on_the_cpu(tiny_folder, tmp_path, options):
    for device in ("cpu", "cuda"):
        trained(tiny_folder, tmp_path / device, device=device, precision="float32", **options)
    want, got = ([each["loss"] for each in records(tmp_path / device, "loss")] for device in ("cpu", "cuda"))
    assert got == pytest.approx(want, rel=1e-3)
    want, got = (uwaga.load(tmp_path / device).logits(list(range(9))) for device in ("cpu", "cuda"))
    assert error(got, want) < 1e-2 < error(got, uwaga.load(tiny_folder).logits(list(range(9))))


@needs_gpu
def test_a_run_on_a_gpu_resumes_with_its_dropout(tiny_folder, tmp_path, monkeypatch):
    options = {"device": "cuda", "precision": "float32", "dropout": 0.2}
    trained(tiny_folder, tmp_path / "unbroken", **options)
    with monkeypatch.context() as patch:
        patch.setattr("uwaga.training.loop.Loop._checkpoint_is_due", lambda loop: True)
        after_update(patch, lambda learner, step: step == 5 and torch.empty(1 << 50, device="cuda"))
        with pytest.raises(UwagaError, match="cuda:0 ran out of memory"):
            trained(tiny_folder, tmp_path / "broken", **options)
    trained(tiny_folder, tmp_path / "broken", **options, resume=True)
    want, got = (weights(tmp_path / name) for name in ("unbroken", "broken"))
    assert max(error(got[name], want[name]) for name in want) < 1e-3


@needs_gpu
def test_train_returns_a_model_on_the_gpu(tmp_path):
    model = uwaga.train(preset="gpt-tiny", set=lessons.SMALL, data=TEXTS, out=tmp_path, steps=60, device="cuda")
    losses = [each["loss"] for each in records(tmp_path, "loss")]
    assert losses[-1] < 0.7 * losses[0]
    assert len(model.generate("The", max_tokens=3, ignore_eos=True).tokens) == 3
