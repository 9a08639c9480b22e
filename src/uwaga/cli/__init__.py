"""The `uwaga` command: parse, call, print. Results go to standard output, and all else to standard error."""

import io
import sys
import warnings

import typer

from uwaga.cli.describe import bench, info
from uwaga.cli.export import export
from uwaga.cli.judge import judge
from uwaga.cli.options import TakesFiles, spread
from uwaga.cli.rank import rerank
from uwaga.cli.rewrite import summarize, translate
from uwaga.cli.serve import serve
from uwaga.cli.talk import talk
from uwaga.cli.train import train
from uwaga.cli.understand import answer, classify, embed, fill, tag
from uwaga.errors import UwagaError

app = typer.Typer(
    help="Run and train Transformer models from Hugging Face checkpoints, fast.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("chat", help="Answer one message or, in a terminal with none given, hold a conversation.")(spread(talk))
app.command("generate", help="Continue a text.")(spread(talk))
for command in (translate, summarize, embed, classify, fill, tag, answer, rerank):
    app.command()(spread(command))
app.command(cls=TakesFiles)(spread(train))
app.command("eval", cls=TakesFiles)(spread(judge))
app.command()(spread(serve))
app.command()(export)
app.command()(info)
app.command()(spread(bench))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # of images that are read all the same
    try:
        status = app(standalone_mode=False)
    except (UwagaError, OSError, typer.TyperException) as error:
        message = error.format_message() if hasattr(error, "format_message") else str(error)
        if message:
            print("uwaga:", " ".join(message.split()), file=sys.stderr)
        status = 2
    sys.exit(status)
