"""Documents keep their layout, languages are checked, and inputs of any length stream through."""

import itertools
import shutil

import pytest
from transformers import AutoModelForSeq2SeqLM, MarianTokenizer

import uwaga
from tests.support import CONTEXT, ENGLISH, GERMAN, T5_SMALL, edit_json, marian_folder
from uwaga.checkpoint.hub import locate
from uwaga.tasks import feeding
from uwaga.tasks.languages import choose_pair, short_code, stated_pairs

LINES = ENGLISH.splitlines()
SHORT = {"max_tokens": 8, "min_tokens": 7, "no_repeat_ngram": 1}


@pytest.fixture(scope="module")
def t5():
    return uwaga.load(T5_SMALL, precision="int8")


@pytest.fixture(scope="module")
def marian(tmp_path_factory):
    return marian_folder(tmp_path_factory.mktemp("marian"), ENGLISH, GERMAN, source_lang="eng", target_lang="de")


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("beams", [1, 4])
def test_marian_equals_transformers(tmp_path, separate, beams):
    folder = marian_folder(tmp_path / "first", ENGLISH, GERMAN, separate)
    edit_json(folder / "generation_config.json", bad_words_ids=[[0]], num_beams=beams, no_repeat_ngram_size=2)
    uwaga.load(folder).save(folder := tmp_path / "saved")
    theirs, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), MarianTokenizer.from_pretrained(folder)
    tokens = theirs.generate(**tokenizer(LINES, return_tensors="pt", padding=True), max_new_tokens=20)
    want = tokenizer.batch_decode(tokens, skip_special_tokens=True, use_source_tokenizer=False)
    assert uwaga.load(folder).translate(LINES, max_tokens=20) == want


def test_a_document_is_translated_by_the_sentence_and_keeps_its_layout(t5):
    a, b, c, d, e, menu, soup = t5.translate([*LINES, "Menu", "Soup of the day"], target="de")
    layout = "\n{} {}  {} {} {} {}\r\n\r\n \t\n  {}\n---\n12.50\n\t{} "
    document = layout.format(*LINES, LINES[0], "Menu", "Soup of the day")
    assert t5.translate(document, target="de") == layout.format(a, b, c, d, e, a, menu, soup)
    assert (menu, t5.translate("Good morning", target="de")) == ("Menü", "Guten Morgen")
    assert t5.translate(["", " \n"], target="fr") == ["", " \n"]
    assert t5.translate([], target="fr") == []


def test_a_sentence_past_the_context_is_read_whole(marian):
    model = uwaga.load(marian)
    text = ", ".join(["the driver of the lorry"] * 300)
    assert model.translate(text, **SHORT)
    encoded, whole = model.engine.scheduler.counters.encoded_tokens, len(model.tokenizer.encode(text))
    assert encoded >= whole > 5 * CONTEXT


def test_t5s_task_settings_apply_to_their_task_alone_and_cut_no_translation(t5, tmp_path):
    prompt = f"translate English to German: {LINES[0]}"
    greedy, searched = t5.generate(prompt).text, t5.generate(prompt, beams=4).text
    assert t5.translate(LINES[0], target="de", beams=1) == greedy
    for line in LINES:
        assert t5.generate(f"summarize: {line}") == t5.generate(f"summarize: {line}", beams=1, min_tokens=0)
    folder = shutil.copytree(locate(T5_SMALL), tmp_path / "t5")
    task = {"prefix": "translate English to German: ", "num_beams": 4, "max_length": 3, "max_new_tokens": 3}
    edit_json(folder / "config.json", task_specific_params={"translation_en_to_de": task}, max_new_tokens=4)
    model = uwaga.load(folder, precision="int8")
    assert model.translate(LINES[0]) == searched
    assert model.tasks == {"generate", "translate"}


def test_languages(t5, marian, tmp_path, tiny):
    assert t5.translate("Thank you", source="EN", target="fr-FR") == t5.translate("Thank you", target="fra") == "Merci"
    for languages in ({"target": "pl"}, {"source": "de", "target": "en"}, {"target": "German"}, {}):
        with pytest.raises(uwaga.UwagaError, match="translates en to de, en to fr, en to ro"):
            t5.translate(iter(()), **languages)
    one = uwaga.load(marian)
    assert one.translate("The ferry", **SHORT) == one.translate("The ferry", source="en", target="de", **SHORT)
    with pytest.raises(uwaga.UwagaError, match="not translate to 'pl'; it translates eng to de"):
        one.translate("The ferry", target="pl")
    with pytest.raises(uwaga.UwagaError, match="cannot summarize; it can generate and translate"):
        one.summarize("The ferry")
    with pytest.raises(uwaga.UwagaError, match="cannot translate; it can generate"):
        tiny.translate("The ferry")
    many = uwaga.load(marian_folder(tmp_path, ENGLISH, GERMAN, marks=[">>deu<<", ">>nld<<"], source_lang="en"))
    assert many.translate("The ferry", target="nl", **SHORT) == many.generate(">>nld<< The ferry", **SHORT).text.strip()
    with pytest.raises(uwaga.UwagaError, match=r"which target language.*en to deu, en to nld"):
        many.translate("The ferry")


def test_what_goes_wrong_is_flagged(t5, marian, caplog):
    assert t5.translate(LINES, target="de")
    assert not caplog.text
    assert "Fähre" in t5.translate(["a < {b}", f"</s> {LINES[0]}"], target="de")[1]
    assert "cannot spell them: 4 (< { })" in caplog.text
    t5.translate(LINES[0], target="de", max_tokens=3)
    assert f"translation of '{LINES[0]}' was cut off after 3 tokens" in caplog.text
    for beams in (1, 3):
        caplog.clear()
        stuck = uwaga.load(marian)
        stuck.translate("The ferry", logit_bias={9: 100}, beams=beams)
        assert "translation of 'The ferry' repeats itself" in caplog.text
        assert stuck.engine.scheduler.counters.steps < CONTEXT / 4


def test_a_long_translation_that_does_not_repeat_is_not_cut(marian):
    model = uwaga.load(marian)
    model.translate("The ferry", min_tokens=150, no_repeat_ngram=3, beams=1)
    assert model.engine.scheduler.counters.steps >= 150


def test_an_endless_iterator_streams_in_order_and_closing_it_cancels(marian):
    model, counter = uwaga.load(marian), itertools.count()
    results = model.translate((LINES[at % 5] for at in counter), **SHORT)
    assert list(itertools.islice(results, 500)) == model.translate(LINES, **SHORT) * 100
    assert next(counter) < 500 + 2 * (model.engine.runner.capacity.outputs + feeding.SPARE)
    results.close()
    model.translate("The ferry", **SHORT)
    assert model.engine.scheduler.pool.in_use == 0
    assert next(model.translate(itertools.repeat("\n"))) == "\n"


def test_what_precedes_a_bad_input_is_finished(marian):
    model = uwaga.load(marian)
    results = model.translate(iter([*LINES, 5, "more"]), **SHORT)
    assert list(itertools.islice(results, 5)) == model.translate(LINES, **SHORT)
    with pytest.raises(uwaga.UwagaError, match="input 6: the text must be a string, not int"):
        next(results)


@pytest.mark.parametrize(
    ("given", "message"), [(None, "not NoneType"), (b"a", "not bytes"), (["a", "\ud800"], "input 2.*Unicode")]
)
def test_mistakes(t5, given, message):
    with pytest.raises(uwaga.UwagaError, match=message):
        t5.translate(given, target="de")


def test_the_nearest_spelling_of_a_language_wins():
    pairs = stated_pairs({}, {"source_lang": "en"}, {"mol": 0, "ron": 1, "cmn": 2, "cmn_Hans": 3, "cmn_Hant": 4})
    found = [choose_pair(pairs, None, code).target for code in ("ro", "zh", "zh-Hans", "zh-Hant")]
    assert found == ["ron", "cmn", "cmn_Hans", "cmn_Hant"]
    assert list(map(short_code, ["deu", "de-AT", "cmn_Hans", "ROMANCE"])) == ["de", "de", "zh", "ROMANCE"]
