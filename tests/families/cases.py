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
