"""Weights & Biases downloads. This module runs under mjlab's own interpreter, which has wandb."""

from simyard.errors import SimyardError


def download_file(artifact: str, name: str, directory: str) -> str:
    try:
        import wandb

        return str(wandb.Api().artifact(artifact).get_entry(name).download(root=directory, skip_cache=True))
    except Exception as error:  # The parent cannot import wandb's exception classes.
        raise SimyardError(f"cannot fetch {name} of {artifact} from Weights & Biases: {error}") from None
