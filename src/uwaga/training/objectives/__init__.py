"""The tasks of training. Each is one file: its columns, how a row becomes examples, and its loss."""

from uwaga.training.objectives.causal import Causal
from uwaga.training.objectives.chat import Chat
from uwaga.training.objectives.classify import Classify
from uwaga.training.objectives.classify_images import ClassifyImages
from uwaga.training.objectives.contrastive import Contrastive
from uwaga.training.objectives.denoise import Denoise
from uwaga.training.objectives.dpo import Dpo
from uwaga.training.objectives.electra import Electra
from uwaga.training.objectives.grpo import Grpo
from uwaga.training.objectives.masked import Masked
from uwaga.training.objectives.ppo import Ppo
from uwaga.training.objectives.reward import Reward
from uwaga.training.objectives.seq2seq import Seq2Seq
from uwaga.training.objectives.tag import Tag
from uwaga.training.objectives.task import Task

TASKS: list[type[Task]] = [Causal, Masked, Denoise, Electra, Contrastive, Seq2Seq, Chat, Classify, ClassifyImages, Tag]
TASKS += [Reward, Dpo, Ppo, Grpo]

__all__ = ["TASKS", "Causal", "Classify", "Denoise", "Ppo", "Seq2Seq", "Tag"]
