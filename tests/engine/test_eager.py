"""The engine on the plain PyTorch ops; and where there is a GPU, on those and on the Triton kernels."""

import pytest
import torch
from transformers import AutoModelForCausalLM

import uwaga
from tests.families.cases import CASES, ENCODER_DECODER_CASES
from tests.runners import ON_GPU, load
from tests.support import encoder_decoder, error, random_ids, reference

IDS = random_ids(150)
pytestmark = pytest.mark.parametrize("way", ["cpu", *ON_GPU])


@pytest.mark.parametrize("case", CASES)
def test_logits_equal_transformers(way, case, tmp_path):
    family, settings = CASES[case]
    theirs = reference(family, **settings)
    theirs.save_pretrained(tmp_path)
    assert error(load(tmp_path, way).logits(IDS), theirs(torch.tensor([IDS])).logits[0]) < 1e-4


@pytest.mark.parametrize("case", ENCODER_DECODER_CASES)
def test_encoder_decoders_equal_transformers(way, case, tmp_path):
    family, settings = ENCODER_DECODER_CASES[case]
    theirs, source = encoder_decoder(family, **settings), torch.tensor([IDS[:50]])
    theirs.save_pretrained(tmp_path)
    ours, want = load(tmp_path, way), theirs(source, decoder_input_ids=torch.tensor([IDS[50:]])).logits[0]
    assert error(ours.logits(IDS[:50], IDS[50:]), want) < 1e-4
    beams = theirs.generate(source, num_beams=3, max_new_tokens=20)[0, 1:]
    assert ours.generate(IDS[:50], beams=3, max_tokens=20).tokens == beams.tolist()


@pytest.mark.parametrize("preset", ["lstm", "lstm-attention"])
def test_lstms_equal_the_kernels(way, preset, tmp_path):
    (kernels := uwaga.create(preset, vocabulary=300, width=16, layers=2)).save(tmp_path)
    got, want = (each.generate(IDS[:40], max_tokens=9, beams=2) for each in (load(tmp_path, way), kernels))
    assert got.tokens == want.tokens
    assert got.logprobs == pytest.approx(want.logprobs, abs=1e-4)


def test_bfloat16_loses_about_what_it_does_in_transformers(way, tiny_folder):
    exact = reference()(torch.tensor([IDS])).logits[0]
    rounded = AutoModelForCausalLM.from_pretrained(tiny_folder, dtype=torch.bfloat16)(torch.tensor([IDS])).logits[0]
    assert (load(tiny_folder, way, "bfloat16").logits(IDS) - exact).norm() < 1.1 * (rounded - exact).norm()


def test_forked_and_preempted_samples_are_the_models(way, tiny_folder):
    model, theirs, prompts = load(tiny_folder, way), reference(), [IDS[:40], IDS[:70], IDS[:3]]
    options = {"max_tokens": 40, "top_k": 5, "repetition_penalty": 1.2, "seed": 1, "ignore_eos": True}
    for prompt, samples in zip(prompts, model.generate(prompts, n=3, **options), strict=True):
        assert len({tuple(sample.tokens) for sample in samples}) == 3
        for sample in samples:
            logprobs = theirs(torch.tensor([prompt + sample.tokens])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
            assert error(torch.tensor(sample.logprobs), logprobs[range(40), sample.tokens]) < 1e-4
    assert model.engine.scheduler.counters.preemptions > 0


def test_the_engine_follows_training(way, tiny_folder):
    device = "cpu" if way == "cpu" else "cuda"
    model, ids = load(tiny_folder, way), torch.tensor(IDS, device=device)
    before, network = model.logits(IDS), model.network.to(device)
    torch.nn.functional.cross_entropy(network(ids[:-1]), ids[1:]).backward()
    torch.optim.SGD(network.parameters(), lr=0.5).step()
    assert error(model.logits(IDS), network(ids).cpu()) < 1e-4 < error(model.logits(IDS), before)
