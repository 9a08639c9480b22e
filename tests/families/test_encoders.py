"""Every encoder, with every head, equals transformers: on each runner, in its gradients and when saved."""

import copy
import multiprocessing
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import uwaga
from tests.families.cases import ENCODER_CASES
from tests.support import PRECISIONS, edit_json, encoder, error, random_ids
from uwaga.checkpoint import Checkpoint
from uwaga.engine import EncoderEngine, Encoding
from uwaga.nn import outline
from uwaga.ops.batch import Passage
from uwaga.ops.eager import EagerRunner
from uwaga.ops.runner import Capacity

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


def inputs(config, length=150):
    """Two of them, by transformers' names."""
    if config.image:
        return {
            "pixel_values": torch.randn(
                2, config.image.channels, *config.image.size, generator=torch.Generator().manual_seed(0)
            )
        }
    ids = torch.tensor([[*random_ids(length - 1, seed), 0] for seed in range(2)]).clamp(min=4)  # none is a pad
    ids[:, -1] = 2  # BART's end
    return {"input_ids": ids, **({"token_type_ids": ids % 2} if config.types == 2 else {})}


def passages(given):
    if "pixel_values" in given:
        return [Passage((), pixels=each.numpy()) for each in given["pixel_values"]]
    return list(map(Passage, *(each.tolist() for each in given.values())))


def result(model, given):
    out = model(**given)
    if "start_logits" in out:
        return torch.stack([out.start_logits, out.end_logits], -1)
    return out.logits if "logits" in out else out.last_hidden_state


def read(engine, some, output=None):
    engine.submit([encoding := Encoding(some, output or ("head" if engine.runner.config.head else "hidden"))])
    return [torch.from_numpy(each) for each in encoding.future.result()]


@pytest.fixture(scope="module", params=ENCODER_CASES)
def case(request, tmp_path_factory):
    family, head, settings = ENCODER_CASES[request.param]
    theirs, folder = encoder(family, head, **settings), tmp_path_factory.mktemp(request.param)
    theirs.save_pretrained(folder)
    ours = uwaga.load(folder)
    return ours, theirs, inputs(ours.config), folder


def test_the_network_and_the_engine(case):
    ours, theirs, given, _ = case
    want = result(theirs, given)
    assert error(ours.network(*given.values()).view(want.shape), want) < 1e-4
    assert error(torch.stack(read(ours.engine, passages(given))).view(want.shape), want) < 1e-4
    if not ours.config.encoder:
        hidden = theirs.base_model(**given).last_hidden_state
        assert error(torch.stack(read(ours.engine, passages(given), "hidden")), hidden) < 1e-4


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_the_pytorch_runner(case, device):
    _, theirs, given, folder = case
    source, want = Checkpoint(folder), result(theirs, given)
    runner = EagerRunner(outline(source.config), source.config, "float32", Capacity(), torch.device(device))
    runner.load(source.blocks)
    assert error(torch.stack(read(EncoderEngine(runner), passages(given))).view(want.shape), want) < 1e-4


def test_a_step_of_training_is_the_same_and_is_saved(case, tmp_path):
    _, theirs, given, folder = case
    ours, theirs = uwaga.load(folder), copy.deepcopy(theirs)
    before = result(theirs, given).detach()
    for network, outputs in ((ours.network, ours.network(*given.values())), (theirs, result(theirs, given))):
        outputs.flatten().add(torch.arange(outputs.numel()) % 7).sin().sum().backward()
        torch.optim.SGD(network.parameters(), lr=0.05 / before.numel() ** 0.5).step()
    want = result(theirs, given)
    ours.save(tmp_path)
    saved, report = type(theirs).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert error(result(saved, given), want) < 1e-4 < 1e-2 < error(before, want)
    assert error(uwaga.load(tmp_path).network(*given.values()).view(want.shape), want) < 1e-4


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["bertForMaskedLM", "albertForSequenceClassification", "bart", "vit", "swin-padded"])
def test_no_bit_depends_on_batch_mates_threads_or_steps(tmp_path, name, precision):
    family, head, settings = ENCODER_CASES[name]
    (theirs := encoder(family, head, **settings)).save_pretrained(tmp_path)
    model = uwaga.load(tmp_path, precision=precision, threads=1)
    some = [
        each
        for length in (150, 1, 31, 32, 33, *[2] * 40)[: 2 if model.config.image else None]
        for each in passages(inputs(model.config, length))
    ]
    alone = [read(model.engine, [each])[0] for each in some]
    for options in ({"threads": 3}, {"step_tokens": 40}):
        together = read(uwaga.load(tmp_path, precision=precision, **options).engine, some)
        assert all(map(torch.equal, together, alone))
    want = result(theirs, inputs(model.config))[0]
    assert error(alone[0].view(want.shape), want) < {"float32": 1e-4, "bfloat16": 0.03, "int8": 0.08}[precision]


def test_requests_share_steps_and_fail_or_are_cancelled_alone(tmp_path):
    theirs = encoder("bert", "ForTokenClassification")
    theirs.bert.embeddings.word_embeddings.weight.data[9] = torch.nan
    theirs.save_pretrained(tmp_path)
    engine = uwaga.load(tmp_path).engine
    good, bad, dropped, empty, hidden = encodings = [
        Encoding([Passage([5, 6, 7], rows=[2, 0])], "head"),
        Encoding([Passage([5, 9])] * 200, "head"),
        Encoding([Passage([5])] * 200, "head"),
        Encoding([], "head"),
        Encoding([Passage([5, 6, 7])], "hidden"),
    ]
    dropped.future.cancel()
    engine.submit(encodings)
    assert hidden.future.result(10)[0].shape == (3, 60)
    assert np.array_equal(good.future.result()[0], read(engine, [Passage([5, 6, 7])])[0][[2, 0]])
    assert "not finite" in str(bad.future.exception())
    assert (dropped.results, empty.future.result()) == ([], [])


@pytest.mark.parametrize(
    "passage",
    [Passage([300]), Passage([1], [2]), Passage([1], [0, 0]), Passage([1], rows=[1]), Passage([1] * 201), Passage([])],
)
def test_no_index_reaches_a_kernel_unchecked(tmp_path, passage):
    encoder().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"passage|segment|step"):
        read(uwaga.load(tmp_path).engine, [passage])


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("bert", {"architectures": ["BertForSequenceClassification"]}, "lack classifier"),
        ("bert", {"architectures": ["BertLMHeadModel"]}, "supported: BertModel, BertForMaskedLM"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("swin", {"window_size": 7}, "at most the side"),
        ("vit", {"patch_size": 7}, "multiples of patch_size"),
    ],
)
def test_what_is_not_supported_is_refused(tmp_path, family, settings, message):
    encoder(family).save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **settings)
    with pytest.raises(uwaga.UwagaError, match=message):
        uwaga.load(tmp_path)


def test_a_tied_heads_trained_bias_wins_over_a_stale_copy(tmp_path):
    (theirs := encoder("albert", "ForMaskedLM")).save_pretrained(tmp_path / "a")
    tensors = load_file(tmp_path / "a/model.safetensors") | {"predictions.decoder.bias": torch.zeros(300)}
    theirs.config.save_pretrained(tmp_path / "b")
    save_file(tensors, tmp_path / "b/model.safetensors")
    ids = random_ids(20)
    assert error(uwaga.load(tmp_path / "b").logits(ids), theirs(torch.tensor([ids])).logits[0]) < 1e-4


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_backlog_survives_new_weights_and_a_fork(tmp_path):
    encoder().save_pretrained(tmp_path)
    model, some = uwaga.load(tmp_path, threads=2, step_tokens=40), [Passage(random_ids(40))] * 3000
    before = read(model.engine, some[:1])[0]
    model.engine.submit([backlog := Encoding(some, "hidden")])
    while not backlog.results:
        time.sleep(0.001)
    model.engine.reload(lambda name: (2 * block for block in model._source.blocks(name)))
    while not backlog.results:
        time.sleep(0.001)
    child = multiprocessing.get_context("fork").Process(target=read, args=(model.engine, some[:20]), daemon=True)
    child.start()
    child.join(30)
    after = read(model.engine, some[:1])[0]
    assert child.exitcode == 0
    assert not after.equal(before)
    assert all(np.array_equal(each, after) for each in backlog.future.result())
