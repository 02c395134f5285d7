"""Nsight Compute reports to score against: a folder with one subfolder for each source."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec import structs

from drywarp import Error
from drywarp.counts import Counts
from drywarp.isa.instruction import Program
from drywarp.isa.sass import decode_program
from drywarp.loader.nsight import Measurement, NsightFile, Recording
from drywarp.machine.assemble import assemble
from drywarp.machine.fields import checked
from drywarp.machine.schema import Figure, Machine
from drywarp.report.build import build_report
from drywarp.tools.replay.agreement import score
from drywarp.tools.replay.predict import recorded_machine
from drywarp.tools.replay.result import Agreement
from drywarp.tools.replay.script.script import Scripted, write_script
from drywarp.tools.replay.timing import ScriptWorkload, launch_of, residency

Values = dict[str, float]  # machine figures, by path


@dataclass
class Case:
    source: str
    name: str
    recording: Recording
    measurement: Measurement

    @cached_property
    def machine(self) -> Machine:
        return recorded_machine(self.recording).machine

    @cached_property
    def program(self) -> Program:
        return decode_program(self.recording.code)

    @cached_property
    def scripted(self) -> Scripted:
        per_sm = residency(self.recording, self.machine).blocks
        launch, _ = launch_of(self.recording)
        return write_script(self.program, self.recording, launch, self.machine, per_sm)

    def changed(self, values: Values) -> Machine:
        machine = self.machine
        figures = machine.figures | {
            path: Figure(value=checked(path, value), grade="fitted", source="A trial")
            for path, value in values.items()
        }
        return structs.replace(assemble(machine.name, machine.title, figures), figures=figures)

    def counts(self, values: Values) -> Counts:
        machine = self.changed(values)
        resident = residency(self.recording, machine)
        return ScriptWorkload(self.program, machine, self.scripted).counts(resident)

    def agreement(self, values: Values) -> Agreement:
        launch, options = launch_of(self.recording)
        counts = self.counts(values)
        report = build_report(self.program, self.changed(values), launch, options, counts, "none")
        return score(report, self.measurement)


def read_cases(folder: Path) -> list[Case]:
    """The first replayable launch of each kernel on each GPU."""
    cases: dict[tuple[object, str], Case] = {}
    for path in sorted(folder.glob("*/**/*.ncu-rep")):
        file = NsightFile(path)
        source = path.relative_to(folder).parts[0]
        for index in range(len(file)):
            heading = file.heading(index)
            try:
                if (key := (heading.device, file.code_digest(index))) not in cases:
                    recorded = file.recording(index), file.measurement(index)
                    cases[key] = Case(source, heading.name, *recorded)
            except Error:
                continue  # it lacks the sections
    return list(cases.values())
