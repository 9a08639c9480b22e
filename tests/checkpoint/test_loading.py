import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import uwaga
from tests.support import edit_json, error, random_ids, reference
from uwaga import UwagaError, machine

IDS = random_ids(40)


def edit_tensors(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(change(tensors), folder / "model.safetensors")


def without(tensors, name):
    return {key: tensor for key, tensor in tensors.items() if key != name}


def test_shards(tiny, tmp_path):
    reference().save_pretrained(tmp_path, max_shard_size="100KB")
    shards = sorted(tmp_path.glob("*.safetensors"))
    assert len(shards) > 2
    assert uwaga.load(tmp_path).logits(IDS).equal(tiny.logits(IDS))
    shards[1].unlink()
    with pytest.raises(UwagaError, match=f"{shards[1].name} is missing"):
        uwaga.load(tmp_path)


@pytest.mark.parametrize("layout", ["zip", "oldest", "sharded", "strided"])
def test_pytorch_files(tiny, folder, layout):
    state = reference().state_dict()
    (folder / "model.safetensors").unlink()
    if layout == "sharded":
        places = {name: f"part{at % 2}.bin" for at, name in enumerate(state)}
        for shard in set(places.values()):
            torch.save({name: state[name] for name in state if places[name] == shard}, folder / shard)
        edit_json(folder / "pytorch_model.bin.index.json", weight_map=places)
    else:
        state = {name: each.t().contiguous().t() for name, each in state.items()} if layout == "strided" else state
        torch.save(state, folder / "pytorch_model.bin", _use_new_zipfile_serialization=layout != "oldest")
    model = uwaga.load(folder)
    assert model.logits(IDS).equal(tiny.logits(IDS))
    assert model.network(torch.tensor(IDS)).equal(tiny.network(torch.tensor(IDS)))  # a second reading of the file


def test_code_in_a_checkpoint_never_runs(folder, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (folder / "model.safetensors").unlink()
    torch.save({"weight": MakesAFolder()}, folder / "pytorch_model.bin")
    with pytest.raises(UwagaError, match="never run"):
        uwaga.load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("dtype", "precision"), [(torch.bfloat16, "bfloat16"), (torch.float16, "float32"), (torch.float32, "float32")]
)
def test_auto_precision_loses_nothing(tmp_path, dtype, precision):
    theirs = reference()
    for parameter in theirs.parameters():
        parameter.data = parameter.data.to(dtype)
    theirs.save_pretrained(tmp_path)
    assert uwaga.load(tmp_path).precision == precision
    assert (
        error(uwaga.load(tmp_path, precision="float32").logits(IDS), theirs.float()(torch.tensor([IDS])).logits[0])
        < 1e-4
    )


def test_auto_precision_with_matrices_of_two_types(folder):
    edit_tensors(folder, lambda tensors: {name: t.bfloat16() if "layers" in name else t for name, t in tensors.items()})
    assert uwaga.load(folder).precision == "float32"


def test_gpt2_as_first_published_has_no_prefix_and_spare_masks(tmp_path):
    reference("gpt2").save_pretrained(tmp_path)
    want = uwaga.load(tmp_path).logits(IDS)
    masks = {"h.0.attn.bias": torch.ones(1, 1, 4, 4), "h.1.attn.masked_bias": torch.tensor(-1e4)}
    edit_tensors(
        tmp_path, lambda tensors: {name.removeprefix("transformer."): t for name, t in tensors.items()} | masks
    )
    assert uwaga.load(tmp_path).logits(IDS).equal(want)


def test_a_stored_head_that_differs_wins_over_a_claimed_tie(tiny, folder):
    edit_json(folder / "config.json", tie_word_embeddings=True)
    assert uwaga.load(folder).logits(IDS).equal(tiny.logits(IDS))


@pytest.mark.parametrize("keep_embedding", [True, False])
def test_a_tied_matrix_under_the_heads_name(tmp_path, keep_embedding):
    reference(tie_word_embeddings=True).save_pretrained(tmp_path)
    want, name = uwaga.load(tmp_path).logits(IDS), "model.embed_tokens.weight"
    edit_tensors(tmp_path, lambda t: (t if keep_embedding else without(t, name)) | {"lm_head.weight": t[name].clone()})
    model = uwaga.load(tmp_path)
    assert model.config.tied
    assert model.logits(IDS).equal(want)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: without(t, "lm_head.weight"), "lack lm_head.weight"),
        (lambda t: without(t, "model.layers.1.self_attn.k_proj.weight"), "lack layers.1.self_attn.k_proj.weight"),
        (lambda t: t | {"score.weight": torch.ones(2)}, "no place for score.weight"),
        (lambda t: t | {"norm.weight": torch.ones(72)}, "norm.weight twice"),
        (lambda t: t | {"model.norm.weight": torch.ones(71)}, r"norm.weight has the shape \[71\], not \[72\]"),
        (lambda t: t | {"model.norm.weight": torch.ones(72, dtype=torch.int8)}, "float weights"),
    ],
)
def test_mismatched_tensors(folder, change, message):
    edit_tensors(folder, change)
    with pytest.raises(UwagaError, match=message):
        uwaga.load(folder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "falcon"}, "model_type is 'falcon'.*llama"),
        ({"hidden_act": "mish"}, "hidden_act is 'mish'"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "rope_type is 'dynamic'"),
        ({"rope_scaling": {"type": "longrope"}}, "rope_type is 'longrope'"),
        ({"rope_scaling": {"type": "linear"}}, "factor must be"),
        ({"rope_scaling": "linear"}, "should have an object"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ({"num_key_value_heads": 4}, "num_key_value_heads is 4"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be"),
        ({"num_hidden_layers": 1}, "no place for layers.1"),
        ({"hidden_size": "72"}, "hidden_size must be"),
        ({"vocab_size": 301}, "has the shape"),
    ],
)
def test_unsupported_or_mismatched_config(folder, settings, message):
    edit_json(folder / "config.json", **settings)
    with pytest.raises(UwagaError, match=message):
        uwaga.load(folder)


@pytest.mark.parametrize(
    "name", ["model.safetensors", "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
)
@pytest.mark.parametrize("share", [0, 0.9])
def test_a_file_cut_off(folder, name, share):
    os.truncate(folder / name, int((folder / name).stat().st_size * share))
    with pytest.raises(UwagaError, match=name):
        uwaga.load(folder)


@pytest.mark.parametrize(("name", "message"), [("model.safetensors", "no weights"), ("config.json", "no config.json")])
def test_a_file_missing(folder, name, message):
    (folder / name).unlink()
    with pytest.raises(UwagaError, match=message):
        uwaga.load(folder)


def test_an_index_names_only_files_beside_it(folder):
    (folder / "model.safetensors").rename(folder.parent / "other.safetensors")
    edit_json(folder / "model.safetensors.index.json", weight_map={"x": "../other.safetensors"})
    with pytest.raises(UwagaError, match="beside it"):
        uwaga.load(folder)


def test_json_as_windows_editors_save_it(tiny, folder):
    for file in folder.glob("*.json"):
        file.write_text(json.dumps(json.loads(file.read_bytes()), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert uwaga.load(folder).chat("Hi", max_tokens=5) == tiny.chat("Hi", max_tokens=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "precision 'int4' is not supported"),
        ({"device": "tpu"}, "device 'tpu'"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"threads": 0}, "threads must be"),
        ({"cache_tokens": 10**13}, "lower cache_tokens"),
        ({"revision": "main"}, "is a folder"),
        ({"draft": "x"}, "option draft is not supported"),
    ],
)
def test_bad_options(tiny_folder, options, message):
    with pytest.raises(UwagaError, match=message):
        uwaga.load(tiny_folder, **options)


def test_no_such_folder(tmp_path):
    with pytest.raises(UwagaError, match="there is no folder"):
        uwaga.load(str(tmp_path / "nothing"))


def test_too_large_for_memory(tiny_folder, monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 400_000)
    with pytest.raises(UwagaError, match=r"in float32, the model needs .* is free.*int8"):
        uwaga.load(tiny_folder)
    runner, half = (
        uwaga.load(tiny_folder, precision="int8").engine.runner,
        (400_000 - reference().num_parameters()) // 2,
    )
    assert 0 < runner.pages == half // runner.page_bytes  # a page's size depends on the processor


def test_the_network_comes_from_the_file_that_was_loaded(tiny, folder, tmp_path):
    model, other = uwaga.load(folder), uwaga.load(folder)
    (folder / "model.safetensors").rename(tmp_path / "kept")
    reference(seed=1).save_pretrained(folder)
    assert model.network(torch.tensor(IDS)).equal(tiny.network(torch.tensor(IDS)))
    shutil.copyfile(folder / "model.safetensors", tmp_path / "kept")  # writes into the mapped file
    (tmp_path / "kept").replace(folder / "model.safetensors")
    with pytest.raises(UwagaError, match="has changed since"):
        other.save(tmp_path / "out")
