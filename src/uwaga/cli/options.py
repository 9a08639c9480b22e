"""The options that commands share, each written once. A command takes a whole group as one parameter."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from uwaga.data import Layout

MODEL_HELP = "A folder, or a name on the Hugging Face Hub."

ModelName = Annotated[str, Option("--model", "-m", help=MODEL_HELP)]
ModelOrDefault = Annotated[str | None, Option("--model", "-m", help=f"{MODEL_HELP} By default, one for the input.")]
Text = Annotated[str | None, Argument(help="The text. Without it or --input, standard input is read.")]
Top = Annotated[int | None, Option(help="How many of the best to give.")]
Labels = Annotated[
    list[str] | None, Option(metavar="A,B,C", help="Your own labels, for zero-shot. Repeat it if one has a comma.")
]
Template = Annotated[str | None, Option(help='What makes a sentence of a label. By default, "This example is {}."')]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")]
Adapter = Annotated[str | None, Option(metavar="DIR", help="A LoRA adapter to put over the model, in PEFT's format.")]
Json = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
Encoding = Annotated[str | None, Option(help="Of input with no byte-order mark, such as cp1250. By default, UTF-8.")]
SourceLanguage = Annotated[str | None, Option(help="The language to translate from, as a code such as en.")]
TargetLanguage = Annotated[str | None, Option(help="The language to translate into, as a code such as de.")]


class Group:
    def given(self) -> dict[str, Any]:
        """Those that are set, by their names in Python."""
        return {name: value for name, value in vars(self).items() if value is not None and value is not False}


@dataclass(frozen=True)
class Running(Group):
    precision: Annotated[str, Option(help="auto (the checkpoint's own), float32, bfloat16 or int8.")] = "auto"
    device: Annotated[str, Option(help="cpu, cuda, cuda:N, or auto for a GPU where there is one.")] = "cpu"
    threads: Annotated[int | None, Option(help="By default, one for each core.")] = None


@dataclass(frozen=True)
class Loading(Running):
    revision: Revision = None
    adapter: Adapter = None


@dataclass(frozen=True)
class Searching(Group):
    max_tokens: Annotated[int | None, Option(help="The most new tokens.")] = None
    min_tokens: Annotated[int | None, Option(help="The fewest new tokens.")] = None
    beams: Annotated[int | None, Option(help="Search with this many beams. By default, the checkpoint's, or 1.")] = None
    length_penalty: Annotated[float | None, Option(help="With beams, a higher one favours longer results.")] = None
    no_repeat_ngram: Annotated[int | None, Option(help="Never repeat a run of this many tokens; 0 is off.")] = None
    repetition_penalty: Annotated[float | None, Option(help="Above 1, discourages tokens already seen.")] = None


@dataclass(frozen=True)
class Decoding(Searching):
    temperature: Annotated[float | None, Option(help="0 is greedy. By default, the checkpoint's, or greedy.")] = None
    top_k: Annotated[int | None, Option(help="Sample from this many best tokens; 0 is no limit.")] = None
    top_p: Annotated[float | None, Option(help="Sample from the best tokens with this probability in all.")] = None
    min_p: Annotated[float | None, Option(help="Sample from tokens at least this likely, beside the best.")] = None
    presence_penalty: Annotated[float | None, Option(help="Is taken off the logit of each token written.")] = None
    frequency_penalty: Annotated[float | None, Option(help="The same, for each time that it was written.")] = None
    seed: Annotated[int | None, Option(help="Makes sampling repeatable.")] = None
    stop: Annotated[list[str] | None, Option(help="End at this string. May be repeated.")] = None
    ignore_eos: Annotated[bool, Option("--ignore-eos", help="Go on past the end token.")] = False


@dataclass(frozen=True)
class Reading(Group):
    format: Annotated[
        str | None,
        Option(help="Of the input: txt, csv, tsv, json, jsonl, parquet, xlsx or conll. By default, its ending."),
    ] = None
    encoding: Encoding = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the columns have names, if that is in doubt.")
    ] = None
    quoted: Annotated[
        bool | None, Option("--quoted/--no-quoted", help="Whether quotation marks wrap a TSV's cells, if in doubt.")
    ] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="Of a workbook with several.")] = None

    def layout(self) -> Layout:
        return Layout(self.format, self.header, self.quoted, self.sheet)


@dataclass(frozen=True)
class Files(Reading):
    input: Annotated[str | None, Option("--input", "-i", metavar="FILE", help="Text, a table, or images.")] = None
    column: Annotated[
        list[str] | None, Option(metavar="NAME", help="The column to read, by name or number. Twice for a pair.")
    ] = None
    output: Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Its ending gives its format.")] = None
    as_json: Json = False


def split_labels(given: list[str] | None) -> list[str] | None:
    return [label.strip() for label in given[0].split(",")] if given and len(given) == 1 else given or None


def spread(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer each group's options in its place, and gathers their values again for the command."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(kind := parameter.annotation, type) and issubclass(kind, Group):
            groups[parameter.name] = kind
            parameters += inspect.signature(kind).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def gather(**values: Any) -> None:
        for name, kind in groups.items():
            values[name] = kind(**{each: values.pop(each) for each in inspect.signature(kind).parameters})
        command(**values)

    gather.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])  # type: ignore[attr-defined]
    gather.__annotations__ = {each.name: each.annotation for each in parameters}
    return gather


class TakesFiles(TyperCommand):
    """Reads `--data a b` as `--data a --data b`, since an option of Typer's takes a fixed number of values."""

    LISTS = ("--data", "--eval", "--examples")

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelt: list[str] = []
        option = ""
        for argument in args:
            if argument.startswith("-") and argument != "-":
                option = argument.partition("=")[0]
            elif option in self.LISTS and spelt[-1] != option:
                spelt.append(option)
            spelt.append(argument)
        return super().parse_args(ctx, spelt)
