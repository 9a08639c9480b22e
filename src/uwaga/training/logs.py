"""A run's history, in three forms: metrics.jsonl, TensorBoard's events and a plot."""

import json
import time
from contextlib import suppress

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from uwaga.training.folder import Folder
from uwaga.training.plot import Record, plot

METRICS, PLOT, EVENTS = "metrics.jsonl", "loss.png", "tensorboard/events.out.tfevents.uwaga"
FLUSH_SECONDS = 5.0  # flushing the events waits for the disk


class Logs:
    def __init__(self, folder: Folder, kept: int) -> None:
        """Keeps that many of the records in the folder. The rest are of steps that will be taken again."""
        self._folder, self._flushed = folder, 0.0
        self.records: list[Record] = []
        with suppress(OSError, ValueError):  # the logs were removed or edited, which need not stop the run
            lines = (folder.path / METRICS).read_text().splitlines()[:kept]
            self.records = [each for each in map(json.loads, lines) if _is_record(each)]
        folder.write(METRICS, lambda file: file.write_text("".join(map(_line, self.records))))
        (folder.path / PLOT).unlink(missing_ok=True)
        events = (folder.path / EVENTS).absolute()  # or the writer takes a name with a colon for an address
        events.parent.mkdir(exist_ok=True)
        events.unlink(missing_ok=True)
        self._events = RecordWriter(str(events))  # it has no thread, so a full disk is an error here and not a hang
        self._events.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        for record in self.records:
            self._event(record, ago=self.records[-1]["seconds"] - record["seconds"])

    def add(self, record: Record) -> None:
        self.records.append(record)
        with open(self._folder.path / METRICS, "a") as file:
            file.write(_line(record))
        self._event(record)
        if record["seconds"] > self._flushed + FLUSH_SECONDS:
            self._events.flush()
            self._flushed = record["seconds"]

    def refresh(self) -> None:
        """Brings the events and the plot up to date."""
        self._events.flush()
        if self.records:
            self._folder.write(PLOT, lambda file: plot(self.records).save(file, compress_level=1))

    def close(self) -> None:
        with suppress(OSError):  # `refresh` reports a full disk
            self._events.close()

    def _event(self, record: Record, ago: float = 0.0) -> None:
        values = [
            Summary.Value(tag=f"eval/{name[5:]}" if name.startswith("eval_") else f"train/{name}", simple_value=value)
            for name, value in record.items()
            if name not in ("step", "seconds")
        ]
        event = Event(wall_time=time.time() - ago, step=int(record["step"]), summary=Summary(value=values))
        self._events.write(event.SerializeToString())


def _line(record: Record) -> str:
    return json.dumps(record) + "\n"


def _is_record(parsed: object) -> bool:
    numbers = isinstance(parsed, dict) and all(isinstance(value, int | float) for value in parsed.values())
    return numbers and {"step", "seconds"} <= parsed.keys()  # type: ignore[attr-defined]
