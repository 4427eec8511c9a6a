"""The artifact store, which is also the cache. It does not depend on Prefect."""

from simyard.store.artifact import Artifact, CorruptArtifactError, StoredFile
from simyard.store.code_fingerprint.libraries import get_library_versions
from simyard.store.keys import Listing, Recipe
from simyard.store.manifest import Manifest
from simyard.store.store import Store, Workspace

__all__ = [
    "Artifact",
    "CorruptArtifactError",
    "Listing",
    "Manifest",
    "Recipe",
    "Store",
    "StoredFile",
    "Workspace",
    "get_library_versions",
]
