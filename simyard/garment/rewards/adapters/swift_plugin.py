"""An ms-swift plugin. Pass this file as `--external_plugins`, and `garment` as `--reward_funcs`."""

from collections.abc import Sequence
from typing import Any

from swift.rewards import ORM, orms

from simyard.garment.rewards.client import get_default_url
from simyard.garment.rewards.grpo import GarmentReward


class GarmentOrm(ORM):  # type: ignore[misc]
    """Rewards completions against the data set's `sample_id` column, on the server at $SIMYARD_REWARD_URL."""

    def __init__(self, args: object = None, **options: Any) -> None:
        super().__init__(args, **options)
        self._reward = GarmentReward(get_default_url())

    def __call__(self, completions: Sequence[str], **columns: Any) -> list[float | None]:
        prompts = [messages[:-1] for messages in columns["messages"]]  # The last message is the completion.
        return self._reward(**columns | {"prompts": prompts, "completions": completions})


orms["garment"] = GarmentOrm
