"""T5, BART and Marian equal transformers: in logits, searches and gradients, however their matrices are stored."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSeq2SeqLM

import uwaga
from tests.families.cases import ENCODER_DECODER_CASES
from tests.support import edit_json, encoder_decoder, error, random_ids

SOURCE, TARGET = random_ids(170), random_ids(150, seed=1)


def their_logits(model):
    return model(torch.tensor([SOURCE]), decoder_input_ids=torch.tensor([TARGET])).logits[0]


@pytest.fixture(scope="module", params=ENCODER_DECODER_CASES)
def pair(request, tmp_path_factory):
    family, settings = ENCODER_DECODER_CASES[request.param]
    theirs, folder = encoder_decoder(family, **settings), tmp_path_factory.mktemp(request.param)
    theirs.save_pretrained(folder)
    return uwaga.load(folder), theirs


def test_logits_and_scores(pair):
    ours, theirs = pair
    want = their_logits(theirs)
    assert error(ours.network(torch.tensor(SOURCE), torch.tensor(TARGET)), want) < 1e-4
    assert error(ours.logits(SOURCE, TARGET), want) < 1e-4
    scores = theirs(torch.tensor([SOURCE]), labels=torch.tensor([TARGET])).logits[0].log_softmax(-1)[range(150), TARGET]
    assert error(torch.tensor(ours.score(SOURCE, TARGET)), scores) < 1e-4


@pytest.mark.parametrize("beams", [1, 4])
def test_generated_tokens(pair, beams):
    ours, theirs = pair
    want = theirs.generate(torch.tensor([SOURCE[:40]]), max_new_tokens=40, num_beams=beams, no_repeat_ngram_size=2)
    assert ours.generate(SOURCE[:40], max_tokens=40, beams=beams, no_repeat_ngram=2).tokens == want[0, 1:].tolist()


def test_gradients(pair):
    ours, theirs = pair
    sources, targets = torch.tensor(SOURCE[:60]).view(2, 30), torch.tensor(TARGET[:40]).view(2, 20).clamp(min=1)
    sources = sources.clamp(min=1)  # transformers gives the padding token's row no gradient
    for logits in (theirs(sources, decoder_input_ids=targets).logits, ours.network(sources, targets)):
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flip(1).flatten()).backward()
    for name, parameter in ours.network.named_parameters():
        if name != "head_bias":  # a buffer there
            want = torch.cat([theirs.get_parameter(each).grad for each in ours._source.family.stored(name).names])
            assert error(parameter.grad, want) < 1e-4, name


def test_saved_folder_loads_in_transformers(pair, tmp_path):
    ours, theirs = pair
    ours.save(tmp_path)
    saved, report = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert their_logits(saved).equal(their_logits(theirs))
    assert uwaga.load(tmp_path).logits(SOURCE, TARGET).equal(ours.logits(SOURCE, TARGET))


def change_tensors(folder, change):
    tensors = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    save_file(change(tensors), folder / "changed", {"format": "pt"})
    (folder / "changed").replace(folder / "model.safetensors")


@pytest.mark.parametrize(
    ("own_head", "settings", "scaled"),
    [
        (False, {}, True),
        (True, {"tie_word_embeddings": False}, False),
        (True, {"tie_word_embeddings": True, "scale_decoder_outputs": False}, False),
        (True, {"tie_word_embeddings": True}, True),
        (False, {"scale_decoder_outputs": False}, False),
    ],
)
def test_t5s_head_and_its_scale_are_separate_decisions(tmp_path, own_head, settings, scaled):
    theirs = encoder_decoder("t5")
    theirs.save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", "tie_word_embeddings", "scale_decoder_outputs", **settings)
    if own_head:
        change_tensors(tmp_path, lambda each: each | {"lm_head.weight": each["shared.weight"].flip(0)})
    want = their_logits(theirs) * (1 if scaled else theirs.config.d_model**0.5)
    want = want.flip(1) if own_head else want
    assert error(uwaga.load(tmp_path).logits(SOURCE, TARGET), want) < 1e-4
    uwaga.load(tmp_path).save(tmp_path / "again")
    assert error(uwaga.load(tmp_path / "again").logits(SOURCE, TARGET), want) < 1e-4
    assert error(their_logits(AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "again")), want) < 1e-4


@pytest.mark.parametrize(
    "names", [["model.decoder.embed_tokens"], ["lm_head"], ["model.shared", "model.encoder.embed_tokens", "lm_head"]]
)
def test_a_shared_embedding_may_be_stored_under_any_of_its_names(tmp_path, names):
    def rename(tensors):
        shared = tensors.pop("model.shared.weight")
        return tensors | {f"{name}.weight": shared.clone() for name in names}

    theirs = encoder_decoder("bart")
    theirs.save_pretrained(tmp_path)
    change_tensors(tmp_path, rename)
    ours = uwaga.load(tmp_path)
    assert (ours.config.tied, ours.config.encoder.tied) == (True, True)
    assert error(ours.logits(SOURCE, TARGET), their_logits(theirs)) < 1e-4


def test_a_head_that_the_config_promises_must_be_there(tmp_path):
    encoder_decoder("t5").save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", tie_word_embeddings=False)
    with pytest.raises(uwaga.UwagaError, match=r"lack lm_head\.weight"):
        uwaga.load(tmp_path)


@pytest.mark.parametrize("precision", ["auto", "bfloat16", "int8"])
def test_t5_stored_in_half_floats_may_pass_their_range(tmp_path, precision):
    theirs = encoder_decoder("t5")
    for part in ("wi", "wo"):
        theirs.get_parameter(f"encoder.block.0.layer.1.DenseReluDense.{part}.weight").data *= 2000
    for name, parameter in theirs.named_parameters():
        if name.endswith(".q.weight"):  # T5 does not scale its scores, so trained queries are this small
            parameter.data *= theirs.config.d_kv**-0.5
    theirs.half().save_pretrained(tmp_path)
    assert theirs.float().encoder(torch.tensor([SOURCE]), output_hidden_states=True).hidden_states[1].max() > 65504
    tolerance = {"auto": 1e-4, "bfloat16": 0.03, "int8": 0.08}[precision]
    assert error(uwaga.load(tmp_path, precision=precision).logits(SOURCE, TARGET), their_logits(theirs)) < tolerance


def test_a_source_that_is_not_finite_raises(tmp_path):
    theirs = encoder_decoder("t5")
    theirs.encoder.final_layer_norm.weight.data[3] = torch.inf
    theirs.save_pretrained(tmp_path)
    model = uwaga.load(tmp_path)
    with pytest.raises(uwaga.UwagaError, match="not finite"):
        model.generate(SOURCE, beams=3)
    assert model.engine.scheduler.pool.in_use == 0
