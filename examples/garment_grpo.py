"""A few steps of TRL's GRPOTrainer against the reward server. docs/rewards.md says how to start that.

A model this small cannot write a whole pattern, so it names a bundled garment and a size, such as "skirt 3", and
`to_pattern` writes the JSON. Size 0 is the ground truth's. A model that writes JSON itself needs no `to_pattern`.
"""

import argparse
import re

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from simyard.garment.rewards.client import DEFAULT_URL
from simyard.garment.rewards.grpo import GarmentReward
from simyard.garment.rewards.samples import stretched
from simyard.garment.samples import SAMPLES, sample_specification

PROMPT = (
    "Order: dress. Pattern: dress 7\nOrder: top. Pattern: top 0\nOrder: skirt. Pattern: skirt 4\nOrder: {}. Pattern:"
)


def to_pattern(completion: str) -> str:
    if answer := re.match(rf" ({'|'.join(SAMPLES)}) ([0-9])", completion):
        return stretched(sample_specification(answer[1]), 1 + 0.02 * int(answer[2]))
    return completion


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default=DEFAULT_URL)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=12)
    flags = parser.parse_args()

    settings = GRPOConfig(
        output_dir="garment-grpo",
        max_steps=flags.steps,
        per_device_train_batch_size=16,
        num_generations=8,
        max_completion_length=2,
        learning_rate=3e-5,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        bf16=False,
        gradient_checkpointing=False,
    )
    GRPOTrainer(
        model=flags.model,
        reward_funcs=GarmentReward(flags.url, to_pattern=to_pattern),
        args=settings,
        train_dataset=Dataset.from_list([{"prompt": PROMPT.format(name), "sample_id": name} for name in SAMPLES]),
    ).train()
