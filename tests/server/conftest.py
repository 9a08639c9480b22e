import pytest

import uwaga
from tests.adapted import adapt
from tests.server.support import serving
from tests.support import (
    ENGLISH,
    GERMAN,
    TEMPLATE,
    edit_json,
    encoder_decoder,
    marian_folder,
    reference,
    save_with_tokenizer,
)
from tests.tasks import encoders

WITH_TOOLS = "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}" + TEMPLATE.replace(
    "{{ message.content }}",
    "{{ message.content }}{% for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}{% endfor %}",
)


@pytest.fixture(scope="package")
def folders(tmp_path_factory, tiny_folder):
    root = tmp_path_factory.mktemp("served")
    for seed, name in enumerate(("first", "second")):
        adapt(tiny_folder, root / name, seed=seed, size=0.2)
    save_with_tokenizer(reference(max_position_embeddings=1024), root / "agent")
    edit_json(root / "agent/tokenizer_config.json", chat_template=WITH_TOOLS)
    for name in ("mamba", "t5", "bart"):
        save_with_tokenizer((reference if name == "mamba" else encoder_decoder)(name), root / name)
        edit_json(root / name / "tokenizer_config.json", "chat_template")
    edit_json(root / "bart/generation_config.json", num_beams=3)
    marian_folder(root / "marian", ENGLISH, GERMAN, source_lang="en", target_lang="de")
    encoders.encoder(root / "bert", "ForMaskedLM")
    encoders.encoder(root / "judge", "ForSequenceClassification", labels=["entailment", "neutral", "contradiction"])
    encoders.encoder(root / "tagger", "ForTokenClassification", labels=["O", "B-PER", "I-PER"])
    encoders.encoder(root / "reader", "ForQuestionAnswering")
    encoders.vit(root / "vit", "ForImageClassification", labels=["cat", "dog"])
    return root


@pytest.fixture(scope="package")
def site(folders, tiny_folder):
    """A model of each kind. tiny has the adapters first and second."""
    adapters = {name: folders / name for name in ("first", "second")}
    others = {each.name: uwaga.load(each) for each in sorted(folders.iterdir()) if each.name not in adapters}
    with serving({"tiny": uwaga.load(tiny_folder, adapter=adapters), **others}) as served:
        yield served
