"""What only a GPU can show: encoders, adapters and graphs there, real sizes, and running out of its memory."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import uwaga
from tests.engine.test_adapters import FEW, Served, mixed_logits
from tests.families.cases import ENCODER_CASES
from tests.families.test_encoders import inputs, passages, read, result
from tests.runners import ON_GPU, load, needs_gpu
from tests.support import encoder, error, random_ids, reference
from uwaga.errors import UwagaError
from uwaga.model.loading import device_named

IDS = random_ids(150)
SMALL = {"max_tokens": 12, "ignore_eos": True}


def test_auto_takes_a_gpu_where_there_is_one(monkeypatch):
    for count, want in ((0, "cpu"), (2, "cuda:0")):
        monkeypatch.setattr(torch.cuda, "is_available", lambda count=count: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda count=count: count)
        assert device_named("auto") == torch.device(want)


@needs_gpu
def test_what_has_no_kernels_runs_on_the_pytorch_ops(tiny_folder, monkeypatch, caplog):
    assert str(uwaga.load(tiny_folder, device="auto", cache_tokens=64).engine.runner) == "Triton kernels on cuda:0"
    assert str(uwaga.create("lstm-tiny", device="auto").engine.runner) == "PyTorch ops on cuda:0"
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    assert str(load(tiny_folder, "triton").engine.runner) == "PyTorch ops on cuda:0"
    assert "compute capability" in caplog.text


@pytest.mark.parametrize("way", ON_GPU)
@pytest.mark.parametrize("case", ENCODER_CASES)
def test_encoders_equal_transformers(way, case, tmp_path):
    family, head, settings = ENCODER_CASES[case]
    (theirs := encoder(family, head, **settings)).save_pretrained(tmp_path)
    ours = load(tmp_path, way, tokens=512)
    for length in (150, 145):  # the second replays the graph of the first
        want = result(theirs, given := inputs(ours.config, length))
        assert error(torch.stack(read(ours.engine, passages(given))).view(want.shape), want) < 1e-4


@pytest.mark.parametrize("way", ON_GPU)
@pytest.mark.parametrize("family", FEW)
def test_adapters_share_steps(way, family, tmp_path):
    served = Served(family, tmp_path)
    got, want = (load(served.base, each, adapter=served.folders, tokens=512, pages=40) for each in (way, "cpu"))
    assert max(map(error, mixed_logits(got), mixed_logits(want))) < 1e-4
    assert got.generate(IDS, adapter="few", **SMALL).tokens == want.generate(IDS, adapter="few", **SMALL).tokens


@pytest.mark.parametrize("way", ON_GPU)
@pytest.mark.parametrize("family", ["llama", "gpt2", "bloom", "mistral", "mixtral", "mamba", "rwkv", "jamba"])
def test_batches_beams_samples_and_prefixes_equal_the_cpus(way, family, tmp_path):
    reference(family, **{"sliding_window": 20} if family == "mistral" else {}).save_pretrained(tmp_path)
    ours, theirs = (load(tmp_path, each, tokens=64, pages=60) for each in (way, "cpu"))
    prompts = [IDS[:length] for length in (70, 1, 30, 5, 70)]
    for options in ({"n": 1, "temperature": 0}, {"n": 2, "beams": 3}, {"n": 2, "top_p": 0.9, "seed": 1}):
        got, want = (
            [one for some in each.generate(prompts, **SMALL, **options) for one in some] for each in (ours, theirs)
        )
        assert [each.tokens for each in got] == [each.tokens for each in want]
        assert error(*(torch.tensor([each.logprobs for each in side]) for side in (got, want))) < 1e-4
    assert ours.engine.scheduler.counters.reused_tokens > 0


REAL = {
    "llama3-8b": {"layers": 1, "vocabulary": 8000},
    "mixtral-8x7b": {"layers": 1, "width": 1024, "heads": 8, "feed_forward": 3584},
    "gpt2-124m": {"layers": 2, "context": 4096},
    "mamba-130m": {"layers": 2},
    "rwkv-169m": {"layers": 2},
    "transformer-base": {"layers": 2, "context": 4096},
}


@needs_gpu
@pytest.mark.parametrize("preset", REAL)
def test_at_real_widths_bfloat16_loses_about_what_the_pytorch_ops_do(preset):
    model = uwaga.create(preset, device="cuda", precision="bfloat16", cache_tokens=8192, **REAL[preset])
    network, prompts = model.network.cuda(), [random_ids(count, vocabulary=8000) for count in (2500, 40, 300)]
    completions = [model.generate(prompts[1], max_tokens=40, ignore_eos=True)]
    completions += model.generate(prompts, max_tokens=40, ignore_eos=True, temperature=1.0, seed=0)

    @torch.no_grad()
    def logprobs(prompt, tokens):
        given = [prompt, [0, *tokens[:-1]]] if model.config.encoder else [prompt + tokens[:-1]]
        logits = network(*(torch.tensor(each, device="cuda") for each in given))[-len(tokens) :]
        return logits.float().log_softmax(1)[range(len(tokens)), tokens].cpu()

    pairs = [(prompt, each.tokens) for prompt, each in zip([prompts[1], *prompts], completions, strict=True)]
    exact = torch.cat([logprobs(*pair) for pair in pairs])
    network.bfloat16()
    rounded = torch.cat([logprobs(*pair) for pair in pairs])
    ours = torch.tensor([each.logprobs for each in completions]).flatten()
    assert (ours - exact).norm() < 1.5 * (rounded - exact).norm()


@needs_gpu
def test_models_on_several_threads_capture_and_replay_together(tiny_folder):
    def work(_):
        model = load(tiny_folder, "triton", pages=40)
        return [each.tokens for each in model.generate([IDS[:count] for count in (3, 50, 90)], **SMALL)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(6))) == [work(0)] * 6


@needs_gpu
def test_running_out_of_memory_is_an_error_that_the_model_outlives(tmp_path):
    reference(intermediate_size=100_000).save_pretrained(tmp_path)
    with pytest.raises(UwagaError, match=r"on cuda:0, the model with its cache needs .* lower cache_tokens"):
        uwaga.load(tmp_path, device="cuda", cache_tokens=10**10)
    model, total = load(tmp_path, "triton", tokens=512), torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (30 << 20)) / total)
    try:
        with pytest.raises(UwagaError, match="cuda:0 ran out of memory"):
            model.generate(IDS, **SMALL)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert model.generate(IDS, **SMALL).tokens == load(tmp_path, "cuda").generate(IDS, **SMALL).tokens
