"""One loop that trains every family, with each task as a plug-in loss. Start with `train`."""

from uwaga.training.calling import train

__all__ = ["train"]
