"""Prints results as Markdown."""


def table(head, rows):
    for row in (head, ["---", *["--:"] * (len(head) - 1)], *rows):
        print("|", " | ".join(row), "|")
    print(flush=True)
