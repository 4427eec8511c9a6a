"""The measurements of an unfinished bisection, saved after every round so that it can resume."""

import sys

from pydantic import BaseModel, ValidationError

from simyard.runtime.devices import resolve_devices
from simyard.runtime.io.user_cache import delete_cached_value, read_cached_value, write_cached_value
from simyard.store.digests import hash_file, hash_json
from simyard.throughput.comparison.rounds import Round, RoundRunner
from simyard.throughput.comparison.worktrees import find_workload_file
from simyard.throughput.config import ComparisonConfig
from simyard.throughput.measurement.provenance import describe_machine


class Journal(BaseModel):
    name: str
    rounds: list[tuple[str, str, Round]] = []
    """The base commit, the head commit and their rates."""
    failures: dict[str, str] = {}
    """Why each skipped commit does not run."""

    def list_rounds(self, base: str, head: str) -> list[Round]:
        return [entry[2] for entry in self.rounds if entry[:2] == (base, head)]

    def save(self) -> None:
        write_cached_value(self.name, self.model_dump(mode="json"))

    def delete(self) -> None:
        delete_cached_value(self.name)


def load_journal(runner: RoundRunner, good: str, bad: str) -> Journal:
    """Return the journal of the same search under the same conditions, or an empty one."""
    spec, workload_file = runner.spec, find_workload_file(runner.spec.factory)
    conditions = [
        good,
        bad,
        spec.task,
        workload_file and hash_file(workload_file),
        spec.python or sys.executable,
        describe_machine(resolve_devices(spec.setup.device)[0]),
        runner.settings.select_fields(ComparisonConfig).model_dump(mode="json", exclude={"budget_s"}),
    ]
    name = f"bisections/{hash_json(conditions)[:32]}"
    try:
        return Journal.model_validate(read_cached_value(name))
    except ValidationError:
        return Journal(name=name)
