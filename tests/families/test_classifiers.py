"""Families that generate, under a head that classifies."""

import pytest
import torch
import transformers

import uwaga
from tests import runners
from tests.support import ANY_SHAPE, encoder_decoder, error, perturb, random_ids, reference

CASES = {
    **dict.fromkeys(("gpt2", "openai-gpt", "gpt_neo", "gpt_bigcode", "bloom", "qwen3", "jamba"), reference),
    "mistral": lambda family: reference(family, sliding_window=20, max_position_embeddings=131_072),
    "t5": encoder_decoder,
    "mt5": encoder_decoder,
}


@pytest.mark.parametrize("family", CASES)
@torch.no_grad()
def test_scores_and_saving_equal_transformers(family, tmp_path):
    config = CASES[family](family).config
    config.num_labels, config.pad_token_id = 3, 0 if config.is_encoder_decoder else None
    theirs = perturb(transformers.AutoModelForSequenceClassification.from_config(config, **ANY_SHAPE))
    theirs.save_pretrained(tmp_path / "theirs")
    texts = [[*(2 + token for token in random_ids(count, count, 290)), 1] for count in (70, 1, 37)]
    want = torch.cat([theirs(torch.tensor([ids])).logits for ids in texts])
    model = uwaga.load(tmp_path / "theirs", threads=2)
    assert error(torch.stack(model.logits(texts)), want) < 1e-4
    assert model.logits(texts[2]).equal(model.logits(texts)[2])
    assert error(torch.stack(runners.load(tmp_path / "theirs", "cpu").logits(texts)), want) < 1e-4
    model.save(tmp_path / "ours")
    again, report = type(theirs).from_pretrained(tmp_path / "ours", output_loading_info=True, **ANY_SHAPE)
    assert not any(report.values())
    torch.testing.assert_close(again.state_dict(), theirs.state_dict(), rtol=0, atol=0)
