"""Adapters' folders: the same in PEFT and here, merged or not, and refused by name where they cannot be."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import uwaga
from tests.adapted import FAMILIES, IDS, adapt, base, disturb, engine_logits, filled, inputs, saved, their_logits
from tests.support import edit_json, encoder, error
from tests.test_cli import run
from uwaga.checkpoint import Checkpoint, adapters
from uwaga.checkpoint.refit import Refit, with_head

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def by_peft(model, tmp_path, **options):
    """PEFT's model, which is saved in tmp_path / "adapter"."""
    model.name_or_path = str(tmp_path / "base")
    theirs = disturb(peft.get_peft_model(model, peft.LoraConfig(**{"r": 3, "lora_alpha": 5, **options})))
    theirs.save_pretrained(tmp_path / "adapter")
    return theirs


def merged(folder, kind):
    assert run("export", folder, "--out", folder.parent / "merged", "--merge") == (0, "", "")
    return kind.from_pretrained(folder.parent / "merged", **{"experts_implementation": "eager"})


@pytest.fixture
def adapter(tiny_folder, tmp_path):
    adapt(tiny_folder, tmp_path / "adapter")
    return tmp_path / "adapter"


@pytest.mark.parametrize("family", FAMILIES)
def test_ours_is_the_same_in_peft_in_the_engine_and_merged(family, tmp_path):
    model, folder = base(family), tmp_path / "adapter"
    network = adapt(saved(model, tmp_path / "base"), folder)
    given = inputs(network.config)
    want, before = network(*given)[0], their_logits(model, given)
    assert error(before, want) > 0.01
    assert error(engine_logits(uwaga.load(folder), given), want) < 1e-4
    assert error(their_logits(merged(folder, type(model)), given), want) < 1e-4
    theirs = peft.PeftModel.from_pretrained(model, folder)
    assert error(their_logits(theirs, given), want) < 1e-4
    theirs.save_pretrained(tmp_path / "again")
    assert load_file(tmp_path / "again" / WEIGHTS).keys() == load_file(folder / WEIGHTS).keys()
    assert error(filled_with_pairs(tmp_path / "again")(*given)[0], want) < 1e-6


def filled_with_pairs(folder):
    network = filled(source := Checkpoint(folder))
    adapters.attach(source, network, 0, 0)
    return network


TIED = {"tie_word_embeddings": True}
PATTERNS = {
    "rank_pattern": {"v_proj": 5},
    "alpha_pattern": {r"layers\.1\..*_proj": 11, "^model.layers.0.mlp.up_proj": 1},
}


@pytest.mark.parametrize(
    ("family", "settings", "options"),
    [
        ("gpt2", {}, {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True, "bias": "lora_only"}),
        ("llama", {}, {"target_modules": "all-linear", "use_rslora": True, **PATTERNS}),
        ("llama", {}, {"target_modules": ["v_proj", "up_proj"], "layers_to_transform": [1], "lora_dropout": 0.1}),
        ("llama", TIED, {"target_modules": ["q_proj", "lm_head"]}),
        ("llama", TIED, {"target_modules": ["embed_tokens"]}),
        ("llama", TIED, {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "input_layernorm"]}),
        ("bloom", {}, {"target_modules": ["query_key_value"], "bias": "all"}),
        ("t5", {}, {"target_modules": ["q", "v", "lm_head"]}),
        ("bert", {}, {"target_modules": ["dense"], "task_type": "SEQ_CLS"}),
        ("vit", {}, {"target_modules": ["v_proj", "fc2", "projection"], "modules_to_save": ["classifier"]}),
    ],
)
def test_pefts_is_the_same_here_merged_and_saved_again(family, settings, options, tmp_path):
    model, folder = base(family, **settings), tmp_path / "adapter"
    saved(model, tmp_path / "base")
    theirs, ours = by_peft(model, tmp_path, **options), uwaga.load(folder)
    want = their_logits(theirs, given := inputs(ours.config))
    assert error(engine_logits(ours, given), want) < 1e-4
    assert error(their_logits(merged(folder, type(model)), given), want) < 1e-4
    ours.save(tmp_path / "again")
    assert error(filled_with_pairs(tmp_path / "again")(*given)[0], want) < 1e-4
    if options["target_modules"] != ["embed_tokens"]:  # PEFT loads none without pairs
        again = peft.PeftModel.from_pretrained(base(family, **settings), tmp_path / "again")
        assert error(their_logits(again, given), want) < 1e-4


def test_a_trained_embedding_stays_tied(tmp_path):
    model = base("gpt2")
    network = adapt(saved(model, tmp_path / "base"), tmp_path / "adapter", also=["embedding.weight"])
    want = network(*(given := inputs(network.config)))[0]
    assert merged(tmp_path / "adapter", type(model)).config.tie_word_embeddings
    assert error(uwaga.load(tmp_path / "adapter").logits(IDS), want) < 1e-4
    assert error(their_logits(peft.PeftModel.from_pretrained(model, tmp_path / "adapter"), given), want) < 1e-4


@pytest.mark.parametrize("head", ["", "ForQuestionAnswering"])
def test_pefts_classifier_over_a_base_with_another_head(head, tmp_path):
    saved(encoder("distilbert", head), tmp_path / "base")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", num_labels=5)
    theirs = by_peft(model, tmp_path, task_type="SEQ_CLS", target_modules=["q_lin"])
    assert error(uwaga.load(tmp_path / "adapter").logits(IDS), their_logits(theirs, [torch.tensor([IDS])])) < 1e-4


@pytest.mark.parametrize(("family", "head"), [("bert", ""), ("roberta", "ForMaskedLM")])
def test_a_new_head_is_saved_with_its_labels(family, head, tmp_path):
    saved(encoder(family, head), tmp_path / "base")
    bare, folder, labels = Checkpoint(tmp_path / "base"), tmp_path / "adapter", ("low", "middle", "high")
    changes = {"architectures": [with_head(bare, "ForSequenceClassification")], "id2label": dict(enumerate(labels))}
    network = filled(source := Refit(bare, changes))
    adapters.attach(source, network, 2, 0, also=source.new)
    adapters.save(folder, source, disturb(network))
    model, want = uwaga.load(folder), network(ids := torch.tensor([IDS]))[0]
    assert model.labels == labels
    assert error(model.logits(IDS), want) < 1e-4
    theirs = peft.AutoPeftModelForSequenceClassification.from_pretrained(folder, num_labels=3)
    assert error(their_logits(theirs, [ids]), want) < 1e-4
    whole = merged(folder, transformers.AutoModelForSequenceClassification)
    assert whole.config.id2label[2] == "high"
    assert error(their_logits(whole, [ids]), want) < 1e-4


def test_pefts_adapter_with_added_tokens(tmp_path):
    model = base("llama", **TIED)
    saved(model, tmp_path / "base")
    model.resize_token_embeddings(310, mean_resizing=False)
    theirs, ids = by_peft(model, tmp_path, target_modules=["q_proj"], task_type="CAUSAL_LM"), [*IDS, 305]
    assert error(uwaga.load(tmp_path / "adapter").logits(ids), their_logits(theirs, [torch.tensor([ids])])) < 1e-4


def test_a_light_update_survives_merging_into_bfloat16_weights(tmp_path):
    network = adapt(saved(base("llama").bfloat16(), tmp_path / "base"), tmp_path / "adapter", size=1e-4)
    want, before = network(torch.tensor(IDS)), uwaga.load(tmp_path / "base", precision="float32").logits(IDS)
    got = their_logits(merged(tmp_path / "adapter", transformers.LlamaForCausalLM), [torch.tensor([IDS])])
    assert error(got - before, want - before) < 0.01


def test_training_goes_on_and_saves_over_itself(adapter, tiny_folder):
    network = filled(source := Checkpoint(adapter))
    adapters.attach(source, network, 8, 1)
    assert error(network(torch.tensor(IDS)), uwaga.load(adapter).logits(IDS)) < 1e-4
    adapters.save(adapter, source, disturb(network, 5))
    assert error(network(torch.tensor(IDS)), uwaga.load(adapter).logits(IDS)) < 1e-4
    options = json.loads((adapter / CONFIG).read_text())
    assert (options["base_model_name_or_path"], options["r"], options["lora_alpha"]) == (str(tiny_folder), 3, 6)


def test_a_model_and_an_adapter_replace_each_other_but_never_the_base(adapter, tiny, folder):
    model = uwaga.load(folder, adapter=adapter)
    with pytest.raises(uwaga.UwagaError, match="holds the adapter's base"):
        model.save(folder)
    tiny.save(adapter)
    assert not list(adapter.glob("adapter_*"))
    model.save(adapter)
    assert uwaga.load(adapter).logits(IDS).equal(model.logits(IDS))
    assert not (adapter / "config.json").exists()


def test_a_base_that_has_moved(folder, tmp_path):
    adapt(folder, tmp_path / "adapter")
    want = uwaga.load(tmp_path / "adapter").logits(IDS)
    moved = shutil.move(folder, tmp_path / "moved")
    with pytest.raises(uwaga.UwagaError, match=r"base of the adapter .* is missing.*--adapter"):
        uwaga.load(tmp_path / "adapter")
    assert uwaga.load(moved, adapter=tmp_path / "adapter").logits(IDS).equal(want)
    edit_json(tmp_path / "adapter" / CONFIG, base_model_name_or_path="moved")
    assert uwaga.load(tmp_path / "adapter").logits(IDS).equal(want)


def test_a_base_that_has_changed_gets_a_warning(folder, tmp_path, caplog):
    adapt(folder, adapter := tmp_path / "adapter")
    uwaga.load(adapter)
    assert not caplog.text
    assert run("export", adapter, "--merge", "--out", tmp_path / "merged")[0] == 0
    (tmp_path / "merged" / "model.safetensors").replace(folder / "model.safetensors")
    assert "have changed since the adapter" in run("chat", "Hi", "--max-tokens", 1, "--model", adapter)[2] + caplog.text
    caplog.clear()
    edit_json(adapter / "adapter_changes.json", "base_fingerprint")  # as it was saved before there was one
    uwaga.load(adapter)
    assert not caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"init_lora_weights": "pissa_niter_4"}, "init_lora_weights to 'pissa"),
        ({"lora_bias": True}, "lora_bias"),
        ({"not_invented_yet": [1]}, "not_invented_yet"),
        ({"peft_type": "IA3", "feedforward_modules": ["x"]}, "peft_type to 'IA3'"),
        ({"r": 4}, "each of rank 4"),
        ({"lora_alpha": "big"}, "lora_alpha must be"),
        ({"alpha_pattern": {"(": 1}}, "alpha_pattern should"),
        ({"base_model_name_or_path": None}, "does not record its base"),
    ],
)
def test_options_are_refused_by_name(adapter, changes, message):
    edit_json(adapter / CONFIG, **changes)
    with pytest.raises(uwaga.UwagaError, match=message):
        uwaga.load(adapter)


LAYER = "base_model.model.model.layers.{}.mlp.up_proj.lora_{}.weight"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({LAYER.format(2, "A"): (3, 72), LAYER.format(2, "B"): (172, 3)}, "layers.2.mlp.up_proj, which its base does"),
        ({LAYER.format(1, "B"): (171, 3)}, r"another base.*\[171, 72\], not \[172, 72\]"),
        ({LAYER.format(1, "B"): None}, "both lora_A and lora_B for model.layers.1.mlp.up_proj"),
        ({"base_model.model.score.weight": (2, 72)}, "no place for score.weight"),
        ({"base_model.model.model.norm.weight": (71,)}, r"norm.weight has the shape \[71\]"),
    ],
)
def test_every_tensor_is_used(adapter, changes, message):
    tensors = {name: each.clone() for name, each in load_file(adapter / WEIGHTS).items() if name not in changes}
    save_file(tensors | {name: torch.ones(shape) for name, shape in changes.items() if shape}, adapter / WEIGHTS)
    with pytest.raises(uwaga.UwagaError, match=message):
        uwaga.load(adapter)


def test_the_command_line(adapter, tiny_folder, tmp_path):
    def reply(*flags):
        return run("chat", "Hi", "--max-tokens", 8, "--json", "--model", *flags)

    assert run("export", tiny_folder, "--adapter", adapter, "--out", tmp_path / "copy")[0] == 0
    assert reply(adapter) == reply(tiny_folder, "--adapter", adapter) == reply(tmp_path / "copy") != reply(tiny_folder)
    assert json.loads(run("info", adapter, "--json")[1])["adapter_rank"] == 3
    assert "--overwrite" in run("export", adapter, "--out", tmp_path / "copy", "--merge")[2]
    assert run("export", adapter, "--out", tmp_path / "copy", "--merge", "--overwrite")[0] == 0
    assert Checkpoint(tmp_path / "copy").adapter is None
    assert "is not an adapter" in reply(tiny_folder, "--adapter", tiny_folder)[2]
    assert "merge it first" in reply(adapter, "--adapter", adapter)[2]
