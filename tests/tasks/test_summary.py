"""An article of any length is read whole, with the checkpoint's settings for summaries."""

import pytest

import uwaga
from tests.support import CONTEXT, ENGLISH, byte_tokenizer, edit_json, encoder_decoder, save_with_tokenizer
from uwaga.engine import Engine

TASK = {"prefix": "sum: ", "num_beams": 2, "max_length": 25, "min_length": 25, "no_repeat_ngram_size": 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = save_with_tokenizer(encoder_decoder("bart", forced_eos_token_id=1), tmp_path_factory.mktemp("bart"))
    edit_json(folder / "config.json", task_specific_params={"summarization": TASK})
    return uwaga.load(folder)


def test_the_tasks_settings_apply_and_a_cut_is_flagged(model, caplog):
    want = model.generate("sum: The ferry left.", beams=2, max_tokens=24, min_tokens=24, no_repeat_ngram=2)
    assert model.summarize(["", " The ferry left.\n"]) == ["", model.tokenizer.decode(want.tokens[:-1]).strip()]
    assert "summary of 'The ferry left.' was cut off after 24 tokens" in caplog.text
    with pytest.raises(uwaga.UwagaError, match="cannot translate; it can generate and summarize"):
        model.translate("The ferry left.")


@pytest.mark.parametrize("options", [{}, {"max_tokens": 190, "ignore_eos": True, "beams": 1}])
@pytest.mark.parametrize("separator", [". ", "\n\n", " ", ""])
def test_every_word_of_a_long_article_is_read(model, monkeypatch, separator, options):
    sources, submit = [], Engine.submit

    def spy(engine, sequences, request):
        sources.extend(byte_tokenizer().decode(each.source.tokens) for each in sequences)
        submit(engine, sequences, request)

    monkeypatch.setattr(Engine, "submit", spy)
    article = separator.join(f"Word{number}" for number in range(330))
    assert model.summarize(article, **options)
    *parts, last = (source.removeprefix("sum: ") for source in sources)
    read, whole = "".join("".join(parts).split()), "".join(article.split())
    opening = whole[: whole.index(read[:20])]
    assert (opening + read).startswith(whole)
    assert "".join(last.split()).startswith(opening)
    assert len(article) > 10 * CONTEXT


def test_alone_equals_batched(model):
    articles = [ENGLISH * count for count in (3, 1, 0, 6)] + ["Short."]
    assert model.summarize(articles) == list(model.summarize(iter(articles))) == list(map(model.summarize, articles))
