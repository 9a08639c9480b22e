"""`uwaga translate` and `uwaga summarize`."""

import re

from uwaga.cli.common import load_model
from uwaga.cli.job import Job, one_text
from uwaga.cli.options import Decoding, Files, Loading, ModelName, ModelOrDefault, SourceLanguage, TargetLanguage, Text
from uwaga.cli.picking import Picker
from uwaga.data.answering import all_or_nothing
from uwaga.data.names import language_columns
from uwaga.data.writing import Results
from uwaga.errors import UwagaError
from uwaga.tasks.languages import short_code

T5, T5_TARGETS = "google-t5/t5-small", ("de", "fr", "ro")
SUMMARIZER = "facebook/bart-large-cnn"


def translate(
    text: Text = None,
    *,
    source: SourceLanguage = None,
    target: TargetLanguage = None,
    model: ModelOrDefault = None,
    files: Files,
    decoding: Decoding,
    loading: Loading,
) -> None:
    """Translate a text, a file line by line, or a column of a table."""
    if model is None:
        if target is None:
            raise UwagaError("name the language to translate into, as in --target de, or a model with --model")
        source, target = _code("--source", "en" if source is None else source), _code("--target", target)
        name = default_translator(source, target)
    else:
        name = model
    picker = Picker(files.column, language_columns(source or "en"), blanks=True)
    job = Job(one_text(text), files, picker, Results({"translation": str}))
    try:
        loaded = load_model(name, loading)
    except UwagaError as error:
        if name not in (model, T5) and name in str(error):  # not every pair has been published
            raise UwagaError(f"{error} (it is the default from {source} to {target}; --model names another)") from None
        raise
    job.run(all_or_nothing(loaded.translate, source=source, target=target, **decoding.given()))


def summarize(
    text: Text = None, *, model: ModelName = SUMMARIZER, files: Files, decoding: Decoding, loading: Loading
) -> None:
    """Summarise a text, a file as one article, or a column of a table."""
    job = Job(one_text(text), files, Picker(files.column, blanks=True), Results({"summary": str}), by_line=False)
    job.run(all_or_nothing(load_model(model, loading).summarize, **decoding.given()))


def default_translator(source: str, target: str) -> str:
    if source == target:
        raise UwagaError(f"the source and the target are both {source}; name the text's language with --source")
    return T5 if source == "en" and target in T5_TARGETS else f"Helsinki-NLP/opus-mt-{source}-{target}"


def _code(option: str, language: str) -> str:
    """It becomes part of a model's name, which may also be read as a path."""
    if not re.fullmatch("[A-Za-z]{2,3}", language):
        raise UwagaError(f"{option} takes a code of two or three letters, such as de or pl, not {language!r:.60}")
    return short_code(language.lower())
