"""What needs a process of its own: other processors, the cache of kernels, few cores, forks and exits."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from uwaga.ops.cpu.target import TARGET

ROOT = Path(__file__).parents[2]
ICE_LAKE = "+avx512f,+avx512bw,+avx512vl,+avx512dq,+avx512vnni"
LESSER = {"avx512": ("icelake-server", ICE_LAKE), "avx2": ("haswell", ""), "portable": ("generic", "")}
SOME = "(int8 and not lstm) or (gradients_equal and mamba) or network_equals"
GENERATE = "import sys, uwaga; model = uwaga.load(sys.argv[1], threads=4); want = model.generate('Hi', max_tokens=9)"


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


@pytest.mark.parametrize("isa", LESSER)
def test_kernels_on_a_lesser_processor(isa):
    """Here "avx512" is without bfloat16 products, so on all three they are made in float32."""
    if list(LESSER).index(isa) < list(LESSER).index(TARGET.isa):
        pytest.skip(f"this {platform.machine()} processor cannot run {isa}")
    if (isa, False) == (TARGET.isa, TARGET.multiplies_bfloat16):
        pytest.skip("all the other tests run on these kernels")
    target = dict(zip(("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"), LESSER[isa], strict=True))
    chosen = python("-c", "from uwaga.ops.cpu.target import TARGET as t; print(t.isa, t.multiplies_bfloat16)", **target)
    assert chosen.stdout.split() == [isa, "False"]
    python("-m", "pytest", "-qx", "tests/ops/test_kernels.py", "tests/ops/test_choosing.py", **target)
    python("-m", "pytest", "-qx", "tests/ops/test_recurrences.py", "tests/ops/test_training.py", "-k", SOME, **target)


def test_int8_says_when_it_saves_only_memory(tiny_folder):
    script = "import sys, uwaga; uwaga.load(sys.argv[1], precision='int8')"
    assert "saves memory" in python("-c", script, tiny_folder, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="").stderr


def test_kernels_are_compiled_once_and_again_if_damaged(tiny_folder, tmp_path):
    def run():
        done = python("-c", f"{GENERATE}; print(want, 'numba' in sys.modules)", tiny_folder, UWAGA_CACHE=str(tmp_path))
        return *done.stdout.rsplit(maxsplit=1), done.stderr.count("Compiling kernels")

    want, *compiled = run()
    assert compiled == ["True", 1]
    assert run() == (want, "False", 0)
    (damaged,) = tmp_path.rglob("rowwise_gather*")
    damaged.write_bytes(damaged.read_bytes()[:-50])
    assert run() == (want, "True", 1)


def test_a_cache_that_cannot_be_written_is_no_error(tiny, tiny_folder, tmp_path):
    (tmp_path / "file").touch()  # no folder can be made under a file, even by root
    done = python("-c", f"{GENERATE}; print(want.tokens)", tiny_folder, UWAGA_CACHE=str(tmp_path / "file"))
    assert done.stdout.strip() == str(tiny.generate("Hi", max_tokens=9).tokens)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_more_threads_than_cores_and_a_fork(tiny_folder):
    script = f"""
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
{GENERATE}
if not os.fork():
    os._exit(model.generate('Hi', max_tokens=9) != want)
print(os.wait()[1], model.generate('Hi', max_tokens=9) == want)
"""
    assert python("-c", script, tiny_folder).stdout.split() == ["0", "True"]


def test_exit_while_an_unused_model_is_being_freed(tiny_folder):
    script = f"""
{GENERATE}
import threading, time, weakref
freeing = threading.Event()
weakref.finalize(model.engine.runner, lambda: (freeing.set(), time.sleep(0.5), print("freed")))
del model
freeing.wait(10)
"""
    assert python("-c", script, tiny_folder).stdout == "freed\n"


def test_exit_in_the_middle_of_generating(tiny_folder):
    script = f"{GENERATE}; streams = [model.stream('Hi', ignore_eos=True) for _ in range(500)]; next(streams[0])"
    assert "Traceback" not in python("-c", script, tiny_folder).stderr
