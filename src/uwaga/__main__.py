"""`python -m uwaga` is the `uwaga` command."""

from uwaga.cli import main

main()
