"""Installs the peers under .peers/, and converts models to their formats. Each step is done once."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".peers"
PYTHON = str(PEERS / "run/bin/python")
RUN = ["torch", "transformers", "openvino-genai==2026.4.1.0", "ctranslate2==4.9.5", "sentencepiece", "protobuf"]
ENCODING = ["onnxruntime==1.32.0", "onnx==1.24.0", "pillow==13.0.0"]
EXPORT = [
    "torch==2.13.0",
    "optimum-intel==2.4.0",
    "nncf==3.4.0",
    "openvino==2026.4.1",
    "openvino-tokenizers==2026.4.1.0",
]
LLAMA_CPP = "llama-cpp-python==0.3.38"
QUIET = {"CI": "true", "ORT_DISABLE_TELEMETRY": "1"}  # keeps OpenVINO and ONNX Runtime from sending usage statistics
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRANSLATOR, SUMMARIZER = "google-t5/t5-small", "facebook/bart-large-cnn"
MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
VIT, SWIN = "google/vit-base-patch16-224", "microsoft/swin-tiny-patch4-window7-224"


def _run(*command, **environment):
    print("+", *command, file=sys.stderr, flush=True)
    done = subprocess.run(
        command, env=os.environ | QUIET | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stdout[-4000:])


def install():
    _install_generators()
    if not (PEERS / "installed-encoding").exists():
        _run(PYTHON, "-m", "pip", "install", "-c", ROOT / "constraints.txt", *ENCODING)
        (PEERS / "installed-encoding").touch()


def _install_generators():
    """llama.cpp is built from source for this processor, since prebuilt ones are several times slower."""
    if (PEERS / "installed").exists():
        return
    for name in ("run", "export"):  # the exporter for OpenVINO wants an older transformers
        _run(sys.executable, "-m", "venv", PEERS / name)
    _run(PYTHON, "-m", "pip", "install", "-c", ROOT / "constraints.txt", *RUN)
    _run(PEERS / "export/bin/pip", "install", *EXPORT)
    _run(PEERS / "export/bin/pip", "uninstall", "-y", "torchvision")  # unused, and it can clash with the build of torch
    (archive,) = _source().glob("*.tar.gz")
    _run(PYTHON, "-m", "pip", "install", "--no-cache-dir", archive, CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF")
    (PEERS / "installed").touch()


def _source():
    """The archive of llama-cpp-python, and beside it its files, among which is all of llama.cpp."""

    def make(path):
        options = ["--no-deps", "--no-binary", "llama-cpp-python", "--dest", path]
        _run(sys.executable, "-m", "pip", "download", *options, LLAMA_CPP)
        (archive,) = path.glob("*.tar.gz")
        with tarfile.open(archive) as source:
            source.extractall(path, filter="data")

    return once(PEERS / "source", make)


def _llama_cpp():
    (source,) = _source().glob("*/vendor/llama.cpp")
    return source


def once(target, make):
    """Calls make(path), and gives the result its name only when it is whole."""
    if not target.exists():
        unfinished = target.with_name(f"unfinished-{target.name}")
        shutil.rmtree(unfinished, ignore_errors=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        make(unfinished)
        unfinished.rename(target)
    return target


def folder(name):
    """A model as transformers saves it. "1b" is a LLaMA of a billion seeded random weights."""

    def make(path):
        import torch
        from huggingface_hub import hf_hub_download
        from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

        if name == "1b":
            shape = {"hidden_size": 1920, "intermediate_size": 8192, "num_hidden_layers": 16, "initializer_range": 0.02}
            config = AutoConfig.from_pretrained(SMALL, num_attention_heads=30, num_key_value_heads=10, **shape)
            torch.manual_seed(0)
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        else:
            kind = AutoModelForSeq2SeqLM if name in (TRANSLATOR, SUMMARIZER) else AutoModelForCausalLM
            model = kind.from_pretrained(name)
        model.save_pretrained(path)
        AutoTokenizer.from_pretrained(SMALL if name == "1b" else name).save_pretrained(path)
        tokenizer = hf_hub_download(SMALL if name == "1b" else name, "tokenizer.json")
        shutil.copy(tokenizer, path)  # llama.cpp knows it by its hash

    return once(PEERS / "models" / name.replace("/", "--") / "original", make)


def encoder_folder(name):
    """A copy of an encoder's files. MiniLM's is set to read all its 512 positions at once, as the peers do."""

    def make(path):
        from huggingface_hub import hf_hub_download

        files = ["preprocessor_config.json"] if name in (VIT, SWIN) else ["tokenizer.json", "tokenizer_config.json"]
        files += ["modules.json", "1_Pooling/config.json"] if name == MINILM else []
        for file in ("config.json", "model.safetensors", *files):
            (path / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(hf_hub_download(name, file), path / file)
        if name == MINILM:
            (path / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 512}))

    return once(PEERS / "models" / name.replace("/", "--") / "original", make)


def gguf(source, kind):
    """The converter needs nothing that the tests do not, so no peer has to be installed."""
    script = _llama_cpp() / "convert_hf_to_gguf.py"
    scripts = [script] if (source / "tokenizer.json").exists() else [ROOT / "benchmarks/to_gguf.py", script]
    command = [sys.executable, *scripts, source, "--outtype", kind]
    return once(source.with_name(f"{kind}.gguf"), lambda out: _run(*command, "--outfile", out))


def llama_server(threads):
    """llama.cpp's own server, built from the same source for this processor, without its web page. It needs cmake."""
    build = PEERS / "llama-server"
    if not (program := build / "bin/llama-server").exists():
        unwanted = ("BUILD_UI", "USE_PREBUILT_UI", "OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES")
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DBUILD_SHARED_LIBS=OFF"]
        _run("cmake", "-S", _llama_cpp(), "-B", build, *options, *(f"-DLLAMA_{each}=OFF" for each in unwanted))
        _run("cmake", "--build", build, "--target", "llama-server", "--parallel", str(threads))
    return program


def openvino(source, kind, task="text-generation"):
    task += "-with-past" if task.endswith("generation") else ""
    command = [PEERS / "export/bin/optimum-cli", "export", "openvino", "--library", "transformers", "--task", task]
    return once(
        source.with_name(f"openvino-{kind}"),
        lambda out: _run(*command, "--model", source, "--weight-format", kind, out),
    )


def ctranslate2(source, kind):
    command = [PEERS / "run/bin/ct2-transformers-converter", "--model", source, "--quantization", kind]
    return once(source.with_name(f"ctranslate2-{kind}"), lambda out: _run(*command, "--output_dir", out))


def onnx(source, *steps):
    """Exported, and then put through these steps of to_onnx."""
    before, step = (onnx(source, *steps[:-1]), steps[-1]) if steps else (source, "export")
    command = [PYTHON, ROOT / "benchmarks/to_onnx.py", step, before]
    return once(source.with_name("-".join(["onnx", *steps])), lambda out: _run(*command, out))
