"""Finding and listing the partitions of a GarmentCodeData tree: each batch's `default_body` and `random_body`."""

from functools import cached_property, partial
from typing import Final, NamedTuple

from simyard.errors import InputError
from simyard.garment.rewards.ground_truth.trees import FileVersion, open_tree
from simyard.store.digests import hash_json

DEFAULT_BODY: Final = "default_body"
RANDOM_BODY: Final = "random_body"
MESH_SUFFIXES = ("_sim.ply", "_sim.obj")
MEASUREMENTS_SUFFIX = "_body_measurements.yaml"

_ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".zip")
_MAX_SEARCH_DEPTH = 3
_MAX_CONCURRENT_LISTINGS = 4
"""Each holds the details of about 50,000 objects in memory."""


class SampleListing(NamedTuple):
    """The files in a sample's directory."""

    mesh_suffix: str
    mesh: FileVersion | None
    measurements: FileVersion | None
    properties: tuple[str, FileVersion] | None
    """The path of its own sim-props file, which is used only if the batch has none."""


class DatasetPartition:
    """The listing of the directory `prefix`, which is empty or ends with a slash. Paths are relative to `root`.

    Attributes:
        name: `<batch>/<body directory>`.
        samples: By directory, which is `<id>` or `data/<id>`.
        properties: The path and version of the batch's properties file.
        archives: The archives in a partition that has no samples.
    """

    def __init__(self, root: str, prefix: str) -> None:
        self.root, self.prefix, tree = root, prefix, open_tree(root)
        self.name = "/".join(f"{root}/{prefix}".split("/")[-3:-1])
        directories, files = tree.list_directory(prefix)
        files_by_prefix, directories = {prefix: files}, _filter_directories(directories)
        if "data" in directories:
            directories.remove("data")
            nested, files_by_prefix[f"{prefix}data/"] = tree.list_directory(f"{prefix}data/")
            directories += [f"data/{name}" for name in _filter_directories(nested)]
        body_directory = self.name.rpartition("/")[2]
        name, batch_prefix = f"dataset_properties_{body_directory}.yaml", prefix.removesuffix(f"{body_directory}/")
        files_by_prefix.setdefault(batch_prefix, tree.list_directory(batch_prefix)[1])
        paths = [parent + name for parent, names in files_by_prefix.items() if name in names]
        self.properties = (paths[0], tree.get_version(paths[0]) or (0, "")) if paths else None
        self.archives = [] if directories else sorted(name for name in files if name.endswith(_ARCHIVE_SUFFIXES))
        self.samples: dict[str, SampleListing] = {}
        get_version = tree.list_versions(prefix)
        for directory in directories:
            stem = f"{directory}/{directory.rpartition('/')[2]}"
            meshes = ((suffix, version) for suffix in MESH_SUFFIXES if (version := get_version(stem + suffix)))
            props_paths = () if self.properties else (f"{stem}_sim_props.yaml", f"{directory}/sim_props.yaml")
            props = ((prefix + path, version) for path in props_paths if (version := get_version(path)))
            suffix, mesh = next(meshes, (MESH_SUFFIXES[0], None))
            measurements = get_version(stem + MEASUREMENTS_SUFFIX)
            self.samples[directory] = SampleListing(suffix, mesh, measurements, next(props, None))

    @cached_property
    def digest(self) -> str:
        return hash_json([self.root, self.prefix, self.samples, self.properties, self.archives])

    def cache_identity(self) -> str:
        return self.digest


def list_partitions(root: str) -> list[DatasetPartition]:
    """List every partition of a tree. Raises InputError if it holds no samples."""
    prefixes, archives = find_partition_prefixes(root)
    partitions = open_tree(root).map(partial(DatasetPartition, root), prefixes, _MAX_CONCURRENT_LISTINGS)
    if any(partition.samples for partition in partitions):
        return partitions
    archives += [partition.prefix + name for partition in partitions for name in partition.archives]
    raise _create_no_samples_error(root, archives)


def find_partition_prefixes(root: str) -> tuple[list[str], list[str]]:
    """Return the shallowest partitions in order of batch, and the archives above them. Raises InputError for none."""
    tree, level = open_tree(root), [""]
    archives: list[str] = []
    for _ in range(_MAX_SEARCH_DEPTH + 1):
        prefixes = [prefix for prefix in level if f"{root}/{prefix}".split("/")[-2] in (DEFAULT_BODY, RANDOM_BODY)]
        if prefixes:
            return sorted(prefixes, key=lambda prefix: (len(prefix.partition("/")[0]), prefix)), archives
        parents, level = level, []
        for prefix, (directories, files) in zip(parents, tree.map(tree.list_directory, parents), strict=True):
            level += [f"{prefix}{name}/" for name in _filter_directories(directories)]
            archives += [prefix + name for name in files if name.endswith(_ARCHIVE_SUFFIXES)]
    raise _create_no_samples_error(root, archives)


def _create_no_samples_error(root: str, archives: list[str]) -> InputError:
    if archives:
        return InputError(
            f"{root} holds only unopened archives ({len(archives):,}, such as {min(archives)}); "
            "unpack each in its directory, with `tar -xzf data.tar.gz`"
        )
    return InputError(f"{root} holds no samples: expected <batch>/{DEFAULT_BODY}/[data/]<id>/<id>_sim.ply")


def _filter_directories(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith((".", "__MACOSX", "lost+found")) and name != "renders")
