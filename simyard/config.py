"""Base classes and field types for settings. The flags, the UI form and the cache keys all derive from them."""

import errno
import inspect
import os
import re
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Final, TypeVar, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt


class _Marker(Enum):  # A member keeps its identity through pickling, unlike a string.
    UNKEYED = "unkeyed"


UNKEYED: Final = _Marker.UNKEYED
"""`Annotated[int, UNKEYED]` marks a field or step argument that cannot change the result, such as a worker count."""


def is_unkeyed(annotation: Any) -> bool:
    """Return whether a type is marked UNKEYED, also inside `... | None`."""
    return annotation is UNKEYED or any(map(is_unkeyed, get_args(annotation)))


def _validate_path_text(value: Any) -> Any:
    if "://" in str(value):
        raise ValueError("must be a local path, not a URL (only the store can be remote)")
    if isinstance(value, str) and not (value := value.strip()):
        raise ValueError("must not be empty")
    return value


def _resolve_path(path: Path) -> Path:
    try:
        path = path.expanduser().resolve()
        str(path).encode()
        path.stat()
    except UnicodeEncodeError:  # Settings are sent to the Prefect server as JSON.
        raise ValueError(f"must be a UTF-8 path, not {os.fsencode(path)!r}; rename it") from None
    except RuntimeError as error:
        raise ValueError(f"cannot be resolved: {path}: {error}") from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            raise ValueError(f"cannot be resolved: {path}: {error.strerror}") from None
    return path


def reject_credentials(address: str) -> str:
    """Return `address` unless it contains credentials, because settings appear in the UI and in logs."""
    if "@" in address or "?" in address:
        raise ValueError("must not hold credentials or a query; give them in the environment, as AWS_ACCESS_KEY_ID")
    return address


def normalize_store_url(location: str | Path) -> str:
    """Return `location` as an absolute path, or as an `s3://` URL with no trailing slash."""
    location = str(location).strip().removeprefix("file://")
    if not location:
        raise ValueError("must not be empty")
    if "://" not in location:
        return str(_resolve_path(Path(location)))
    if not reject_credentials(location).startswith("s3://"):
        raise ValueError(f"must be a local directory or an s3:// URL, not {location.partition('://')[0]}://")
    if not urlsplit(location).netloc:
        raise ValueError(f"must name a bucket, got {location}")
    return location.rstrip("/")


def get_default_store() -> str:
    return os.environ.get("SIMYARD_STORE") or "~/.simyard/store"


def get_default_dask_address() -> str | None:
    return os.environ.get("SIMYARD_DASK") or None


T = TypeVar("T")

UniqueTuple = Annotated[tuple[T, ...], AfterValidator(lambda values: tuple(dict.fromkeys(values)))]
SortedTuple = Annotated[tuple[T, ...], AfterValidator(lambda values: tuple(sorted(set(values))))]
LocalPath = Annotated[Path, BeforeValidator(_validate_path_text), AfterValidator(_resolve_path)]
"""A path that is made absolute when the settings are read, since a run may begin in another directory."""
OutputPath = Annotated[LocalPath, UNKEYED]
"""A `LocalPath` that is not part of any cache key."""
Location = Annotated[str, AfterValidator(normalize_store_url)]
"""A directory, made absolute, or a URL that holds no credentials."""
DeviceName = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
SEED_LIMIT = 2**63
Seed = Annotated[int, Field(ge=0, lt=SEED_LIMIT)]


def format_flag(field_name: str) -> str:
    """Return the command-line flag of a setting."""
    return "--" + field_name.replace("_", "-")


def get_field_order(model: type[BaseModel]) -> list[str]:
    """Return the field names, the model's own first and then each base class's: the reverse of pydantic's order."""
    declared = (name for base in model.__mro__ for name in inspect.get_annotations(base))
    return list(dict.fromkeys(name for name in declared if name in model.model_fields))


def replace_flags(text: str, model: type[BaseModel]) -> str:
    """Return `text` with each flag of `model` written as its field, for a reader who has the UI's form."""

    def format_field(match: re.Match[str]) -> str:
        name = match[1].replace("-", "_")
        if name in model.model_fields:
            return f"`{name}`"
        return f"`{name[3:]}` = false" if name.removeprefix("no_") in model.model_fields else match[0]

    return re.sub(r"(?<![\w/-])--([a-z0-9]+(?:-[a-z0-9]+)*)", format_field, text)


def _format_form_fields(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """Order the fields of the UI's form, and name them as settings files do, in their titles and their help."""
    fields = schema["properties"]
    for field in (field for field in fields.values() if "description" in field):
        field["description"] = replace_flags(field["description"], model)
    for option in (option for field in fields.values() for option in field.get("anyOf", ())):
        if option.get("type") == "null":
            option["title"] = "not set"
    ordered = enumerate(get_field_order(model))
    schema["properties"] = {name: fields[name] | {"position": index, "title": name} for index, name in ordered}


class Config(BaseModel):
    """Immutable settings that refuse unknown keys. A field's docstring is its help."""

    model_config = ConfigDict(
        allow_inf_nan=False,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        json_schema_extra=_format_form_fields,
        use_attribute_docstrings=True,
        validate_default=True,
    )

    def select_fields[C: "Config"](self, model: type[C], **overrides: Any) -> C:
        """Return a `model` with the fields that it shares with this one, so that a step's key covers no others."""
        return model(**{name: value for name, value in self if name in model.model_fields} | overrides)


class StoreConfig(Config):
    store: Annotated[Location, UNKEYED] = Field(default_factory=get_default_store)
    """Where artifacts are kept: a directory or an s3:// URL. Default: $SIMYARD_STORE, else ~/.simyard/store."""


class SlurmConfig(Config):
    """The options in `--dask slurm:jobs=8,gpus=1`. None takes the value from Dask's `jobqueue.slurm` configuration."""

    jobs: Annotated[int, Field(ge=1, le=1000)] = 1
    cores: PositiveInt | None = None
    memory: Annotated[str, Field(pattern=r"^\d+(\.\d+)?[MGT]i?B?$")] | None = None
    gpus: NonNegativeInt = 0
    time: Annotated[str, Field(pattern=r"^(\d+-)?\d+(:\d+){0,2}$")] | None = None
    partition: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None
    account: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None
    restarts: NonNegativeInt = 10


def parse_slurm_options(dask: str) -> SlurmConfig | None:
    """Return the options in `slurm` or `slurm:NAME=VALUE,...`, or None if `dask` is a scheduler's address."""
    scheme, _, text = dask.partition(":")
    if scheme.strip().lower() != "slurm":
        return None
    pairs = (option.partition("=") for option in text.split(",") if option.strip())
    return SlurmConfig.model_validate({name.strip(): value.strip() for name, _, value in pairs})


def _validate_dask(dask: str) -> str:
    parse_slurm_options(reject_credentials(dask))
    return dask


class ClusterConfig(StoreConfig):
    dask: Annotated[Annotated[str, AfterValidator(_validate_dask)] | None, UNKEYED] = Field(
        default_factory=get_default_dask_address
    )
    """Send shards, batches, sweep runs and trials to Dask: a scheduler's address, or slurm:jobs=N to start workers
    as SLURM jobs. Default: $SIMYARD_DASK."""


class FlowConfig(ClusterConfig):
    """Base class of a pipeline's settings. It provides `store`, `dask` and `force`."""

    force: Annotated[bool, UNKEYED] = False
    """Compute every step again and replace its artifact."""

    @classmethod
    def list_required_inputs(cls, values: Mapping[str, Any]) -> list[tuple[str, ...]]:
        """Return groups of optional fields of which one must be set. The UI's form marks the first of each.

        Args:
            values: The settings that the form opens with.
        """
        return []
