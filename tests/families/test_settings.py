"""Files as they were first published, defaults that go unwritten, and settings that are refused."""

import json

import pytest
import torch
from transformers import AutoConfig

import uwaga
from tests.checkpoint.test_loading import edit_tensors
from tests.support import edit_json, error, random_ids, reference
from uwaga.families import Settings, family_of

IDS = random_ids(40)
FAMILIES = ["openai-gpt", "gpt2", "gpt_neo", "bloom", "gpt_bigcode", "mamba", "rwkv", "jamba", "mixtral"]


def config_of(values):
    return family_of(Settings(values)).config(Settings(values))


@pytest.mark.parametrize("family", FAMILIES)
def test_defaults_are_transformers(family):
    assert config_of({"model_type": family}) == config_of(AutoConfig.for_model(family).to_dict())


@pytest.mark.parametrize(
    ("family", "keys", "spare"),
    [
        ("openai-gpt", {"n_embd": "hidden_size"}, ["position_ids", "h.0.attn.bias"]),
        (
            "gpt_neo",
            {"num_heads": "num_attention_heads"},
            ["h.1.attn.attention.bias", "h.0.attn.attention.masked_bias"],
        ),
        ("bloom", {"hidden_size": "n_embed", "n_head": "num_attention_heads"}, []),
        ("gpt_bigcode", {"n_layer": "num_hidden_layers"}, ["transformer.bias"]),
        ("mamba", {}, []),
        ("jamba", {"num_experts": "num_local_experts"}, []),
        ("mixtral", {"num_local_experts": "num_experts"}, []),
    ],
)
def test_older_names_and_spare_buffers(tmp_path, family, keys, spare):
    theirs = reference(family)
    theirs.save_pretrained(tmp_path)
    values = json.loads((tmp_path / "config.json").read_text())
    edit_json(tmp_path / "config.json", *keys, **{older: values[key] for key, older in keys.items()})
    buffers = {name: torch.ones(1) for name in spare}
    edit_tensors(tmp_path, lambda t: {name.replace(".embeddings.", ".embedding."): t[name] for name in t} | buffers)
    assert error(uwaga.load(tmp_path).logits(IDS), theirs(torch.tensor([IDS])).logits[0]) < 1e-4


def test_rwkvs_rescaling_is_left_out(tmp_path):
    """transformers rescales its weights in place outside training, so training shows what they mean."""
    theirs = reference("rwkv", rescale_every=1, num_hidden_layers=3, attention_hidden_size=40).train()
    theirs.save_pretrained(tmp_path)
    assert error(uwaga.load(tmp_path).logits(IDS), theirs(torch.tensor([IDS])).logits[0]) < 1e-4


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("openai-gpt", "afn", "gelu_new"),
        ("openai-gpt", "n_head", 7),
        ("gpt_neo", "attention_types", [[["global", "local"], 10**12]]),
        ("gpt_neo", "attention_types", [[["global", "strided"], 12]]),
        ("gpt_neo", "attention_types", "local"),
        ("gpt_neo", "attention_layers", ["global"]),
        ("gpt_neo", "window_size", 0),
        ("bloom", "apply_residual_connection_post_layernorm", True),
        ("bloom", "n_head", 7),
        ("gpt_bigcode", "add_cross_attention", True),
        ("gpt_bigcode", "multi_query", "yes"),
        ("mamba", "hidden_act", "gelu"),
        ("mamba", "conv_kernel", 1),
        ("mamba", "time_step_rank", "half"),
        ("rwkv", "layer_norm_epsilon", 1e-3),
        ("jamba", "attn_layer_offset", 8),
        ("jamba", "expert_layer_period", 0),
        ("jamba", "sliding_window", 128),
        ("jamba", "mamba_d_conv", 1),
        ("jamba", "num_experts_per_tok", 17),
        ("mixtral", "num_local_experts", 10**6),
        ("mixtral", "router_aux_loss_coef", -1),
    ],
)
def test_a_setting_is_refused_by_name(family, key, value):
    with pytest.raises(uwaga.UwagaError, match=f"config.json's {key} (is|must be)"):
        config_of({"model_type": family, key: value})
