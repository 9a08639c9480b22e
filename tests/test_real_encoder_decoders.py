"""Published encoder-decoders, downloaded by name."""

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import uwaga
from tests.support import BART_CNN, ENGLISH, FLAN, T5_SMALL, error
from tests.test_real_models import STORY


@pytest.fixture(scope="module", params=[T5_SMALL, FLAN, pytest.param(BART_CNN, marks=pytest.mark.large)])
def real(request):
    name = request.param
    return name, uwaga.load(name), AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)


@torch.no_grad()
def test_logits_in_each_precision(real):
    name, ours, theirs, tokenizer = real
    source = tokenizer(f"summarize: {STORY}").input_ids
    target = [theirs.config.decoder_start_token_id, *tokenizer(STORY).input_ids]
    want = theirs(torch.tensor([source]), decoder_input_ids=torch.tensor([target])).logits[0]
    assert error(ours.logits(source, target), want) < 1e-4
    assert error(ours.network(torch.tensor(source), torch.tensor(target)), want) < 1e-4
    for precision, most in (("bfloat16", 0.001), ("int8", 0.01)):
        got = uwaga.load(name, precision=precision).logits(source, target).log_softmax(-1)
        assert (want.softmax(-1) * (want.log_softmax(-1) - got)).sum(-1).mean() < most


def test_summaries_equal_transformers(real):
    _, ours, theirs, tokenizer = real
    settings = dict(theirs.config.task_specific_params["summarization"])
    want = theirs.generate(**tokenizer(settings.pop("prefix", "") + STORY, return_tensors="pt"), **settings)
    assert ours.summarize(STORY) == tokenizer.decode(want[0], skip_special_tokens=True).strip()


@pytest.mark.parametrize("beams", [1, 4])
def test_translations_equal_transformers(real, beams):
    name, ours, theirs, tokenizer = real
    if name == BART_CNN:
        assert ours.tasks == {"generate", "summarize"}
        return
    lines = ENGLISH.splitlines()
    inputs = tokenizer([f"translate English to German: {line}" for line in lines], return_tensors="pt", padding=True)
    want = theirs.generate(**inputs, num_beams=beams, early_stopping=True, max_length=300)
    want = [each.strip() for each in tokenizer.batch_decode(want, skip_special_tokens=True)]
    assert ours.translate(lines, target="de", beams=beams) == want
