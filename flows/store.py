"""Scheduled verification of the store."""

from simyard.catalog import VerifyConfig
from simyard.errors import SimyardError
from simyard.tasks import Outcome, pipeline
from simyard.tasks.store import verify_artifacts


@pipeline(label="verify")
def store_verify(config: VerifyConfig) -> Outcome:
    """Read every artifact and check it against its checksums. It ends Failed if any is corrupt."""
    verification = verify_artifacts(config.store)
    corrupt_count = len(verification.result["damaged"])
    return Outcome(
        verification,
        verification.result,
        SimyardError(f"corrupt artifacts: {corrupt_count}") if corrupt_count else None,
    )
