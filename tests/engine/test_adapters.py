"""Several adapters and their base in one batch, each with the numbers that it has alone."""

import pytest
import torch

import uwaga
from tests.adapted import IDS, TARGET, adapt, base, disturb, engine_logits, inputs, saved
from tests.support import PRECISIONS, error, random_ids
from tests.test_cli import run
from uwaga.engine import Generation, Logits, Sampling
from uwaga.model.adapters import opened
from uwaga.ops.batch import Segment
from uwaga.ops.eager import EagerRunner
from uwaga.ops.runner import Capacity

PROMPT, NAMES = random_ids(70), [None, "wide", "few"]
FEW = {"llama": ["v_proj", "up_proj"], "gpt2": ["c_proj"], "mamba": ["dt_proj", "out_proj"], "t5": ["v", "wo"]}


class Served:
    def __init__(self, family, folder):
        self.base = saved(base(family), folder / "base")
        self.folders = {name: folder / name for name in NAMES[1:]}
        self.networks = {
            "wide": adapt(self.base, folder / "wide", rank=21),
            "few": adapt(self.base, folder / "few", rank=3, seed=1, size=0.1, targets=FEW[family]),
        }

    def load(self, **options):
        return uwaga.load(self.base, adapter=self.folders, **options)


@pytest.fixture(scope="module", params=FEW)
def served(request, tmp_path_factory):
    return Served(request.param, tmp_path_factory.mktemp(request.param))


def together(model, make):
    """Short runs of rows for each adapter, which are queued at once and so share steps."""
    sequences = [make(PROMPT[:length], number) for length in (1, 3, 37, 70) for number in (1, 0, 2)]
    model.engine.submit(sequences)
    return [each.future.result() for each in sequences]


def mixed_logits(model):
    if model.config.encoder:
        return together(model, lambda ids, number: Logits(TARGET, 300, ids, number))
    return together(model, lambda ids, number: Logits(ids, 300, None, number))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_in_one_batch_each_is_to_the_bit_what_it_is_alone(served, precision):
    model = served.load(precision=precision, threads=3)
    target = TARGET if model.config.encoder else None
    batched = mixed_logits(model)
    assert model.engine.scheduler.counters.steps <= 3
    for at, name in enumerate(["wide", None, "few"]):
        alone = uwaga.load(served.base, adapter=served.folders.get(name), precision=precision, step_tokens=1)
        for got, length in zip(batched[at::3], (1, 3, 37, 70), strict=True):
            assert got.equal(alone.logits(PROMPT[:length], target))
        assert model.logits(PROMPT, target, adapter=name).equal(batched[at + 9])


@pytest.mark.parametrize("precision", PRECISIONS)
def test_it_loses_no_more_than_a_merged_model_does(served, precision, tmp_path):
    run("export", served.folders["wide"], "--merge", "--out", tmp_path)
    given = inputs(served.networks["wide"].config)
    want = served.networks["wide"](*given)[0]
    ours, merged = (
        engine_logits(uwaga.load(each, precision=precision), given) for each in (served.folders["wide"], tmp_path)
    )
    assert (ours - want).norm() < max(1.5 * (merged - want).norm(), 1e-5 * want.norm())


def test_the_eager_runner_agrees(served):
    held = opened(served.base, None, served.folders)
    runner = EagerRunner(held.new_outline(), held.source.config, "float32", Capacity(pages=40), torch.device("cpu"))
    runner.load(held.weights(held.source.blocks, {}))
    eager = uwaga.Model(held.source, None, runner, "float32", held)
    assert max(map(error, mixed_logits(eager), mixed_logits(served.load()))) < 1e-4


def test_prefixes_beams_and_samples_keep_to_their_adapter(served):
    model, ways = served.load(), [{}, {"beams": 3}, {"n": 2, "seed": 1}]
    for name in NAMES:
        alone = uwaga.load(served.base, adapter=served.folders.get(name))
        before = model.engine.scheduler.counters.reused_tokens
        for way in ways:
            assert model.generate(PROMPT, max_tokens=5, adapter=name, **way) == alone.generate(
                PROMPT, max_tokens=5, **way
            )
        assert model.engine.scheduler.counters.reused_tokens - before == (0 if model.config.encoder else 128)


def test_preempted_sequences_keep_their_adapters(tmp_path):
    served = Served("llama", tmp_path)
    tight, roomy = served.load(cache_tokens=160), served.load()
    results = [together(each, lambda ids, n: Generation(ids, Sampling(40, adapter=n))) for each in (tight, roomy)]
    assert results[0] == results[1]
    assert tight.engine.scheduler.counters.preemptions > 0


def test_an_int8_encoder_shares_its_smoothing_with_the_pairs(tmp_path):
    model = base("electra")
    for name, parameter in model.named_parameters():
        if name.endswith("LayerNorm.weight") and "generator" not in name:
            parameter.data[::9] *= 3
    network = adapt(saved(model, tmp_path / "base"), tmp_path / "adapter", size=0.1)
    want, before = network(torch.tensor(IDS)), uwaga.load(tmp_path / "base").logits(IDS)
    assert (uwaga.load(tmp_path / "adapter", precision="int8").logits(IDS) - want).norm() < 0.1 * (before - want).norm()


def test_the_engine_follows_an_adapters_network_and_saves_it(tiny_folder, tmp_path):
    adapt(tiny_folder, tmp_path / "adapter")
    model = uwaga.load(tmp_path / "adapter")
    before = model.generate(PROMPT, max_tokens=3)
    assert all((".lora." in name) == each.requires_grad for name, each in model.network.named_parameters())
    disturb(model.network, 3).norm.weight.data *= 2
    assert error(model.logits(IDS), model.network(torch.tensor(IDS))) < 1e-4
    model.save(tmp_path / "adapter")
    assert (
        before
        != model.generate(PROMPT, max_tokens=3)
        == uwaga.load(tmp_path / "adapter").generate(PROMPT, max_tokens=3)
    )


def test_a_model_with_no_adapter_has_no_launch_for_one(tiny):
    assert not any(launch.kernel.startswith("adapters") for launch in tiny.engine.runner.tape.launches)
    with pytest.raises(ValueError, match="adapter out of range"):
        tiny.engine.runner.step([Segment([1], 0, 0, [0], adapter=1)], [])


def test_mistakes(tiny, tiny_folder, tmp_path):
    adapt(tiny_folder, tmp_path / "a")
    adapt(tiny_folder, tmp_path / "b", also=["norm.weight"])
    model = uwaga.load(tiny_folder, adapter={"a": tmp_path / "a"})
    assert model.adapters == ("a",)
    assert (
        "".join(model.stream("Hi", max_tokens=9, adapter="a"))
        == uwaga.load(tmp_path / "a").generate("Hi", max_tokens=9).text
    )
    for call, message in [
        (lambda: model.chat("Hi", adapter="b"), "no adapter named 'b'; there are a"),
        (lambda: tiny.score("Hi", adapter="a"), "name it as the model loads"),
        (lambda: uwaga.load(tiny_folder, adapter={"b": tmp_path / "b"}), "replaces model.norm.weight"),
        (lambda: uwaga.load(tiny_folder, adapter={1: tmp_path / "a"}), "from names to folders"),
        (lambda: uwaga.load(tiny_folder, adapter=[tmp_path / "a"]), "from names to folders"),
        (lambda: uwaga.load(saved(base("bert"), tmp_path / "bert"), adapter={"a": "a"}), "encoder runs one adapter"),
    ]:
        with pytest.raises(uwaga.UwagaError, match=message):
            call()
