"""Write the outputs of the GTFS commands whole, and without replacing a user's files unasked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from simyard.errors import InputError, translate_write_errors
from simyard.runtime.io.atomic import create_staging_directory, move_into_place


def check_destination(directory: Path, file_names: Sequence[str], *, force: bool) -> None:
    """Raise InputError if one of the files exists in `directory`, unless `force` is set."""
    if not force and (existing_names := [name for name in file_names if (directory / name).exists()]):
        raise InputError(f"{directory} already holds {', '.join(existing_names)}; change --out, or pass --force")


@contextmanager
def stage_files(directory: Path, file_names: Sequence[str]) -> Iterator[Path]:
    """Yield a directory to write into, then move the files to `directory`. An old file without a new one is deleted."""
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with create_staging_directory(directory) as staging:
            yield staging
            written_names = [name for name in file_names if (staging / name).exists()]
            move_into_place({staging / name: directory / name for name in written_names})
        for name in set(file_names).difference(written_names):
            (directory / name).unlink(missing_ok=True)
