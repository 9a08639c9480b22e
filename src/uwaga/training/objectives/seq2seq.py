"""Writing a target for a source (Sutskever et al. 2014): translations, summaries, answers."""

import json
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from typing import Any

from uwaga.checkpoint import Checkpoint, Refit, files
from uwaga.data.names import SOURCE_NAMES, TARGET_NAMES, plain
from uwaga.errors import UwagaError
from uwaga.evaluation.summaries import ROLES as SUMMARIES
from uwaga.progress import note
from uwaga.tasks.languages import Pair, choose_pair, stated_pairs
from uwaga.training.corpus import Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.batches import rewriting
from uwaga.training.objectives.chat import CONTEXTS, PROMPTS, RESPONSES, asked
from uwaga.training.objectives.task import Example, Setup, Task, Values, filled

SUMMARY_NAMES = {*SUMMARIES["summary"], "summary"} - {*TARGET_NAMES, "target"}
TASKS, TOKENIZER = "task_specific_params", "tokenizer_config.json"
BEAMS = 4


def is_encoder_decoder(source: Checkpoint) -> bool:
    return source.config.generates and source.config.encoder is not None


def ends_of(task: Task) -> tuple[int, list[int]]:
    """The token that the decoder starts from, and those that close what it writes."""
    start, after = task.stated("decoder_start_token_id"), task.speller.after
    if not start or not task.ends:
        raise UwagaError("the model needs a decoder_start_token_id and an eos_token_id; give them in its config.json")
    return start[0], after if after and after[-1] in task.ends else [*after, task.ends[0]]


class Seq2Seq(Task):
    """A source gets the prefix and the language token that `translate` or `summarize` will give it."""

    name = "seq2seq"
    forms = (
        {"source": ("article", *SUMMARIES["article"]), "target": sorted(SUMMARY_NAMES)},
        {"source": PROMPTS, "context": CONTEXTS, "target": RESPONSES},
        {"source": (*SOURCE_NAMES, "input"), "target": (*TARGET_NAMES, "output")},
    )
    writes = ("target",)
    usual_length = 1024
    fits = staticmethod(is_encoder_decoder)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._start, self._closing = ends_of(self)
        self._pair, changes, side_files = self._purpose()
        if setup.from_scratch:
            ids = {key: each for key, each in self.source.settings.values.items() if key.endswith("_token_id")}
            side_files[files.GENERATION] = json.dumps({**ids, "num_beams": BEAMS}).encode()
        self.source = Refit(self.source, changes, side_files)
        self.room = self.room_beside(len(self._pair.marks) + len(self.speller.before) + len(self.speller.after))

    def examples(self, values: Values) -> Iterator[Example]:
        speller, prefix = self.speller, str(self._pair.settings.get("prefix") or "")
        source = speller.ids(prefix + asked(values["source"], values.get("context")).strip())
        target = speller.before + speller.ids(filled(values["target"]).strip(), target=True) + self._closing
        parts = [[*self._pair.marks, *speller.before, *source[: self.room], *speller.after], target[: self.limit]]
        yield Example(parts, cut=len(source) > self.room or len(target) > self.limit)

    def size(self, parts: Sequence[Sized]) -> int:
        return sum(map(len, parts))

    def prompt(self, values: Values) -> Values:
        return {"source": asked(values["source"], values.get("context"))}

    def lesson(self, examples: Stored, picks: Sequence[int], seed: int | None) -> Lesson:
        sources, targets = examples.columns(picks, seed)
        return rewriting(sources, targets, self._start)

    def _purpose(self) -> tuple[Pair, dict[str, Any], dict[str, bytes]]:
        """What the model has for this job, or else the settings and files that make it the model's only one."""
        stated, tokenizer = self.source.settings.get(TASKS), files.parse_side(self.source.side_files, TOKENIZER)
        listed = stated.items() if isinstance(stated, Mapping) else ()
        tasks = {name: each for name, each in listed if isinstance(each, dict)}
        marks, (source, target) = self.speller.tokenizer.language_ids, self.setup.languages
        pairs = stated_pairs(tasks, tokenizer, marks)
        summarises = plain(self.setup.data.columns["target"]) in SUMMARY_NAMES
        if summarises and "summarization" in tasks:
            return Pair(None, None, tasks["summarization"]), {}, {}
        if marks:
            return choose_pair(pairs, source, target), {}, {}
        if not summarises and (target or not tasks):
            with suppress(UwagaError):
                return choose_pair(pairs, source, target), {}, {}
        if pairs:
            note("The model's own tasks and languages do not cover this data, so it will state only the new ones.")
        tokenizer |= {"source_lang": source, "target_lang": target}
        return Pair(source, target), {TASKS: None}, {TOKENIZER: json.dumps(tokenizer, indent=2).encode()}
