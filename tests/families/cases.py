"""Each family, with each setting that changes its arithmetic."""

TRAINED = {"original_max_position_embeddings": 50, "factor": 4.0, "rope_theta": 500.0}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **TRAINED}
WINDOWS = {"use_sliding_window": True, "sliding_window": 33, "max_window_layers": 1}
MULTIPLIERS = {
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.22,
    "logits_scaling": 8.0,
}
BALANCE = {"router_aux_loss_coef": 0.5}

CASES = {
    "gpt2": ("gpt2", {}),
    "gpt2-untied-relu": ("gpt2", {"tie_word_embeddings": False, "activation_function": "relu", "n_inner": 77}),
    "gpt2-scaled": ("gpt2", {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}),
    "llama": ("llama", {}),
    "llama-mha-tied": ("llama", {"num_key_value_heads": 6, "tie_word_embeddings": True, "hidden_act": "gelu"}),
    "llama-mqa-biased": ("llama", {"num_key_value_heads": 1, "attention_bias": True, "mlp_bias": True, "head_dim": 80}),
    "llama-linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 500.0}}),
    "llama-llama3": ("llama", {"rope_parameters": LLAMA3}),
    "llama-yarn": ("llama", {"rope_parameters": {"rope_type": "yarn", **TRAINED}}),
    "llama-yarn-tuned": (
        "llama",
        {
            "rope_parameters": {
                "rope_type": "yarn",
                "truncate": False,
                "beta_fast": 4.0,
                "mscale": 2.0,
                "mscale_all_dim": 0.5,
                **TRAINED,
            }
        },
    ),
    "mistral": ("mistral", {"sliding_window": 20}),
    "mistral-no-window": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {}),
    "qwen2-windows": ("qwen2", WINDOWS),
    "qwen3": ("qwen3", {"head_dim": 20, "tie_word_embeddings": True}),
    "qwen3-windows": ("qwen3", {"attention_bias": True, **WINDOWS}),
    "granite": ("granite", {"tie_word_embeddings": True, **MULTIPLIERS}),
    "gpt1": ("openai-gpt", {}),
    "gpt1-relu": ("openai-gpt", {"afn": "relu", "n_embd": 35, "n_head": 5, "n_layer": 3, "layer_norm_epsilon": 0.01}),
    "neo": ("gpt_neo", {}),
    "neo-untied": (
        "gpt_neo",
        {"num_layers": 3, "attention_types": [[["local"], 2], [["global"], 1]], "window_size": 33, "num_heads": 6}
        | {"intermediate_size": 77, "activation_function": "gelu", "tie_word_embeddings": False},
    ),
    "bloom": ("bloom", {}),
    "bloom-six-heads": ("bloom", {"hidden_size": 42, "n_head": 6, "n_layer": 3, "tie_word_embeddings": False}),
    "bigcode": ("gpt_bigcode", {}),
    "bigcode-mha": ("gpt_bigcode", {"multi_query": False, "n_embd": 40, "n_head": 5, "n_inner": 77}),
    "bigcode-unscaled": ("gpt_bigcode", {"scale_attn_weights": False, "n_head": 6, "tie_word_embeddings": False}),
    "mamba": ("mamba", {}),
    "mamba-biased": (
        "mamba",
        {"hidden_size": 35, "expand": 3, "state_size": 5, "conv_kernel": 2, "time_step_rank": 7, "num_hidden_layers": 3}
        | {"use_bias": True, "use_conv_bias": False, "tie_word_embeddings": False, "layer_norm_epsilon": 0.01},
    ),
    "rwkv": ("rwkv", {}),
    "rwkv-tied": (
        "rwkv",
        {"hidden_size": 35, "intermediate_size": 77, "num_hidden_layers": 3, "tie_word_embeddings": True},
    ),
    "jamba": ("jamba", {}),
    "jamba-all-experts": (
        "jamba",
        {"num_hidden_layers": 3, "attn_layer_period": 2, "attn_layer_offset": 0, "hidden_size": 42}
        | {"expert_layer_period": 1, "expert_layer_offset": 0, "num_experts": 5, "num_experts_per_tok": 3, **BALANCE}
        | {"mamba_d_state": 9, "mamba_d_conv": 5, "mamba_expand": 1, "mamba_dt_rank": 6, "mamba_proj_bias": True},
    ),
    "jamba-dense": ("jamba", {"num_experts": 1, "num_experts_per_tok": 1, "tie_word_embeddings": True}),
    "mixtral": ("mixtral", {}),
    "mixtral-window": (
        "mixtral",
        {"num_local_experts": 5, "num_experts_per_tok": 3, "sliding_window": 20, "hidden_size": 50, "head_dim": 10}
        | BALANCE,
    ),
}

ENCODER_DECODER_CASES = {
    "t5": ("t5", {}),
    "t5-gated-unscaled": ("t5", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "t5-few-buckets": ("t5", {"relative_attention_num_buckets": 10, "relative_attention_max_distance": 20}),
    "mt5": ("mt5", {}),
    "bart": ("bart", {"forced_eos_token_id": 1}),
    "bart-untied-scaled": (
        "bart",
        {"tie_word_embeddings": False, "scale_embedding": True, "forced_eos_token_id": None},
    ),
    "marian": ("marian", {"scale_embedding": True, "activation_function": "swish", "forced_eos_token_id": 1}),
    "marian-two-vocabularies": (
        "marian",
        {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 320, "forced_eos_token_id": None},
    ),
}

HEADS = ["", "ForMaskedLM", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"]
ENCODER_CASES = {
    **{
        family + head: (family, head, {"num_labels": 2 if "Answer" in head else 5})
        for family in ("bert", "distilbert", "roberta", "albert", "electra")
        for head in HEADS
    },
    "bert-untied": ("bert", "ForMaskedLM", {"tie_word_embeddings": False, "hidden_act": "relu"}),
    "xlm-roberta": ("xlm-roberta", "ForMaskedLM", {"type_vocab_size": 1, "pad_token_id": 3}),
    "electra-discriminator": ("electra", "ForPreTraining", {"embedding_size": 60, "hidden_act": "relu"}),
    "bart": ("bart", "ForSequenceClassification", {}),
    "vit": ("vit", "ForImageClassification", {"num_labels": 7}),
    "vit-bare": ("vit", "", {"qkv_bias": False, "num_channels": 1}),
    "swin": ("swin", "ForImageClassification", {"num_labels": 7}),
    "swin-padded": (
        "swin",
        "ForImageClassification",
        {"image_size": [38, 50], "window_size": 4, "layer_norm_eps": 0.1},
    ),
    "swin-bare": ("swin", "", {"use_absolute_embeddings": True, "window_size": 3, "mlp_ratio": 1.3}),
}
