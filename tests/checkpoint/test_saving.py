import errno

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import uwaga
from tests.support import PRECISIONS, edit_json, error, random_ids, reference
from uwaga import UwagaError
from uwaga.checkpoint import writing

IDS = random_ids(70)


def train(model, rate=0.5):
    ids = torch.tensor(IDS)
    torch.nn.functional.cross_entropy(model.network(ids[:-1]), ids[1:]).backward()
    torch.optim.SGD(model.network.parameters(), lr=rate).step()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_train_then_save_over_the_source(folder, precision):
    model = uwaga.load(folder, precision=precision)
    before = model.generate(IDS, max_tokens=5)  # leaves a prefix that the old weights computed
    train(model)
    after = model.generate(IDS, max_tokens=5)
    model.save(folder)
    assert uwaga.load(folder, precision=precision).generate(IDS, max_tokens=5) == after != before
    ids = torch.tensor([IDS])
    assert error(AutoModelForCausalLM.from_pretrained(folder)(ids).logits, model.network(ids)) < 1e-4


def test_a_fused_optimiser_reaches_the_engine(folder):
    model = uwaga.load(folder)
    model.network(torch.tensor(IDS)).square().mean().backward()
    torch.optim.AdamW(model.network.parameters(), lr=0.01, fused=True).step()
    assert error(model.logits(IDS), model.network(torch.tensor(IDS))) < 1e-4


def test_an_edit_through_data_reaches_the_engine(folder):
    model = uwaga.load(folder)
    before = model.logits(IDS)
    model.network.head.weight.data *= -2
    assert model.logits(IDS).equal(-2 * before)


def test_an_edit_under_autocast_reaches_the_engine(folder):
    model = uwaga.load(folder)
    with torch.autocast("cpu", torch.bfloat16):
        head, before = model.network.head, model.logits(IDS)
        head.weight.data *= 2
        assert model.logits(IDS).equal(2 * before)


def test_a_failed_reload_leaves_no_mix_of_weights(folder):
    model = uwaga.load(folder)
    head, before = model.network.head.weight, model.logits(IDS)
    model.network.norm.weight.data *= 2
    model.network.head.weight = torch.nn.Parameter(head[:5])
    with pytest.raises(UwagaError, match=r"head\.weight"):
        model.logits(IDS)
    model.network.norm.weight.data /= 2
    model.network.head.weight = head
    assert model.logits(IDS).equal(before)


def test_another_programs_config_is_not_replaced(tiny, tmp_path):
    edit_json(tmp_path / "config.json", my="app")
    with pytest.raises(UwagaError, match="not a model's"):
        tiny.save(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ['{"my": "app"}']


def test_a_template_for_tools_is_kept(folder, tmp_path):
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("{{ tools | length }}")
    uwaga.load(folder).save(tmp_path / "saved")
    tokenizer = uwaga.load(tmp_path / "saved").tokenizer
    assert tokenizer.decode(tokenizer.encode_chat([{"role": "user", "content": "Hi"}], [{}, {}])) == "2"


def test_an_unchanged_network_keeps_its_prefixes(folder):
    model = uwaga.load(folder)
    assert model.network.config == model.config
    assert model.generate(IDS, max_tokens=1) == model.generate(IDS, max_tokens=1)
    assert model.engine.scheduler.counters.reused_tokens == 64


def test_one_file_supersedes_shards_and_spares_other_files(tiny, tmp_path):
    reference(seed=1).save_pretrained(tmp_path, max_shard_size="100KB")
    for name in ("chat_template.jinja", "pytorch_model.bin", "notes.txt", "adapter.safetensors"):
        (tmp_path / name).write_text("old")
    tiny.save(tmp_path)
    ours = {"config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
    assert {file.name for file in tmp_path.iterdir()} == ours | {"notes.txt", "adapter.safetensors"}
    assert uwaga.load(tmp_path).chat("Hi", max_tokens=5) == tiny.chat("Hi", max_tokens=5)
    assert AutoTokenizer.from_pretrained(tmp_path)("red fox").input_ids == tiny.tokenizer.encode("red fox")


def test_the_stored_type_is_kept_until_it_would_round_an_update_away(tmp_path):
    reference().bfloat16().save_pretrained(tmp_path)
    original, model = load_file(tmp_path / "model.safetensors"), uwaga.load(tmp_path, precision="int8")
    model.save(tmp_path / "same")
    saved = load_file(tmp_path / "same/model.safetensors")
    assert all(saved[name].dtype == torch.bfloat16 and saved[name].equal(original[name]) for name in original)
    train(model, rate=1e-5)
    model.save(tmp_path / "trained")
    assert uwaga.load(tmp_path / "trained").network.norm.weight.equal(model.network.norm.weight)
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "trained").dtype == torch.float32


def test_an_untied_head_is_saved_as_untied(tiny, folder):
    edit_json(folder / "config.json", tie_word_embeddings=True)
    uwaga.load(folder).save(folder)
    assert error(AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([IDS])).logits[0], tiny.logits(IDS)) < 1e-4


def test_a_full_disk_leaves_the_old_model(folder, monkeypatch):
    def fill_up(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    before, model = {file: file.read_bytes() for file in folder.iterdir()}, uwaga.load(folder)
    train(model)
    monkeypatch.setattr(writing, "save_file", fill_up)
    with pytest.raises(UwagaError, match="No space left"):
        model.save(folder)
    assert {file: file.read_bytes() for file in folder.iterdir()} == before
