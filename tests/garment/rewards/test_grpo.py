"""Pattern extraction and failure handling in the TRL reward function."""

import json
import subprocess
import sys

import pytest

from simyard.garment.rewards.grpo import GarmentReward
from tests.garment.rewards.support import TOP

FENCED = f"```json\n{TOP}\n```"


class FakeClient:
    """Gives each pattern the reward that its sample id's entry in `rewards` holds; None is a timeout."""

    def __init__(self, rewards):
        self.rewards = rewards

    def score_batch(self, items):
        timeout = {"tier": "error", "cause": "timeout", "error": "timed out", "reward": 0.2}
        return [
            {"sample_id": sample_id, "truth": sample_id}
            | (timeout if reward is None else {"tier": "sim_ok", "cause": None, "reward": reward})
            for (_, sample_id), reward in zip(items, self.rewards, strict=False)
        ]


def create_message(content, role="assistant", **fields):
    return {"role": role, "content": content, **fields}


@pytest.mark.parametrize(
    ("completion", "expected"),
    [
        (f"<think>\nA top.\n</think>\n\n{TOP}", 1),
        (f"The template opened the block.</think>{TOP}", 1),
        (f"<think>```json\n[1]\n```</think>{TOP}", 1),
        (f"<think>```unclosed</think>{FENCED}", 1),
        (f"<think>A top.</think><answer>{TOP}</answer>", 1),
        (f"<reasoning>A top.</reasoning>\n<answer>\n{FENCED}\n</answer>\nDone.", 1),
        (f"[THINK]A top.[/THINK]{TOP}", 1),
        (f"<answer>[1]</answer> No: <answer>{TOP}", 1),
        (f"<think>{FENCED}</think>I cannot.", 0),
        (f"<think><answer>{TOP}</answer></think>", 0),
        (f"<think>Truncated: {FENCED}", 0),
        (f"<Thinking>{FENCED}</Thinking>", 0),
        ([create_message(None), create_message(TOP, "tool")], 0),
        ([create_message(TOP), create_message("ok", "tool")], 1),
        ([create_message(TOP), create_message("ok", "tool"), create_message("No.")], 0),
        ([create_message(TOP, "user")], 0),
        ([create_message("", reasoning_content=FENCED)], 0),
        ([create_message([{"type": "reasoning", "text": FENCED}, {"type": "text", "text": "No."}])], 0),
        ([create_message([{"type": "thinking", "text": "A top."}, {"type": "text", "text": TOP}])], 1),
        ([], 0),
    ],
    ids=range(20),
)
def test_only_the_final_assistant_answer_is_scored(completion, expected):
    assert GarmentReward(FakeClient([1]))(["prompt"], [completion], sample_id=["top"]) == [expected]


def test_mean_is_not_taken_over_part_of_a_group(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert GarmentReward(FakeClient([0.9, None]))(["p"] * 2, [TOP] * 2, sample_id=["top"] * 2) == [0.9, None]


RANK_SCRIPT = """
import sys
import torch.distributed
from tests.garment.rewards.test_grpo import TOP, FakeClient, GarmentReward

rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
reward = GarmentReward(FakeClient([[0.3, 0.3, 0.8], [0.9, None, 0.7]][rank]))
print(reward([["p", "p", "q"], ["p", "p", "q"]][rank], [TOP] * 3, sample_id=["top"] * 3, trainer_state=None))
torch.distributed.destroy_process_group()
"""


def test_mean_covers_a_group_that_spans_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    commands = [[sys.executable, "-c", RANK_SCRIPT, rank, f"file://{tmp_path}/rendezvous"] for rank in "01"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    rewards = [json.loads(process.communicate(timeout=180)[0].splitlines()[-1]) for process in processes]
    assert rewards == [[0.3, 0.3, 0.8], [0.9, pytest.approx(0.5), 0.7]]
