"""One engine in a process of its own, so that its threads and its peak memory are its own too."""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.peers import QUIET


class Worker:
    """The driver's end. Requests and answers are lines of JSON."""

    def __init__(self, python, engine, **settings):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [python, "-m", "benchmarks.worker", engine, json.dumps(settings)]
        # Settings that hold BLAS to an older processor would slow a peer unfairly.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self._process = subprocess.Popen(
            command, text=True, env=environment | QUIET, cwd=Path(__file__).parents[1], **pipes
        )

    def ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            self._log.seek(0)
            raise RuntimeError(f"{self._process.args} failed:\n{self._log.read()[-3000:]}")
        return json.loads(answer)

    def take_turn(self, *request):
        time.sleep(0.25)  # the last engine's threads spin for up to 200 ms before they sleep
        return self.ask(*request)

    def close(self):
        self._process.stdin.close()
        self._process.wait()


class Decoder(Worker):
    def __init__(self, python, engine, **settings):
        super().__init__(python, f"engines:{engine}", **settings)
        self.timed([[5] * 8], 2)

    def timed(self, prompts, count):
        return self.take_turn("generate", prompts, count)

    def logits(self, ids):
        with tempfile.TemporaryDirectory() as folder:
            self.ask("logits", ids, f"{folder}/logits.npy")
            return np.load(f"{folder}/logits.npy")


class Rewriter(Worker):
    def __init__(self, python, engine, **settings):
        super().__init__(python, f"rewriters:{engine}", **settings)
        self.timed([["The weather is fine today."]])

    def timed(self, calls):
        """Each call is a list of texts. Gives the seconds of each call, and all the new texts."""
        return self.take_turn("rewrite", calls)


class Encoder(Worker):
    def __init__(self, python, engine, **settings):
        super().__init__(python, f"encoders:{engine}", **settings)

    def timed(self, calls, wait=True):
        """Each call is a list of inputs. Gives the median seconds of a call, and all the results."""
        with tempfile.TemporaryDirectory() as folder:
            seconds = (self.take_turn if wait else self.ask)("encode", calls, f"{folder}/results.npy")
            return median(seconds), np.load(f"{folder}/results.npy")


def _answer(engine, request):
    match request:
        case ["generate", prompts, count]:
            started = time.perf_counter()
            new = engine.generate(prompts, count)
            seconds = time.perf_counter() - started
            if [len(each) for each in new] != [count] * len(prompts):
                raise RuntimeError(f"asked for {count} tokens each, and got {[len(each) for each in new]}")
            return seconds
        case ["token_times", prompt, count]:
            return engine.token_times(prompt, count)
        case ["train", batch, length]:
            started = time.perf_counter()
            loss = engine.train(batch, length)
            return time.perf_counter() - started, loss
        case ["rewrite", calls]:
            seconds, new = [], []
            for texts in calls:
                started = time.perf_counter()
                new += engine.rewrite(texts)
                seconds.append(time.perf_counter() - started)
            return seconds, new
        case ["configure", settings]:
            return engine.configure(**settings)
        case ["encode", calls, file]:
            seconds, results = [], []
            for inputs in calls:
                started = time.perf_counter()
                results.append(engine.encode(inputs))
                seconds.append(time.perf_counter() - started)
            np.save(file, np.concatenate(results))
            return seconds
        case ["logits", ids, file]:
            return np.save(file, engine.logits(ids))
        case ["facts"]:
            status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
            peak, resident = (int(status[name].split()[0]) * 1024 for name in ("VmHWM", "VmRSS"))
            return {"peak_bytes": peak, "resident_bytes": resident, **getattr(engine, "facts", dict)()}


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # some engines chatter on standard output
    engine = pkgutil.resolve_name(f"benchmarks.{sys.argv[1]}")(**json.loads(sys.argv[2]))
    for line in sys.stdin:
        print(json.dumps(_answer(engine, json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
