"""`open_dataset` on the store beside memory-mapped .npy files, each with two DataLoader workers."""

import time
from functools import cached_property
from statistics import median

import numpy as np
import psutil
import torch

from simyard.reacher.datasets.loader import open_dataset


class NpyDataset(torch.utils.data.Dataset):
    def __init__(self, directory):
        self._directory, self._length = directory, len(np.load(f"{directory}/z_t.npy"))

    @cached_property
    def _arrays(self):
        names = "img_t", "img_tp1", "z_t", "z_tp1"
        return {name: np.asarray(np.load(f"{self._directory}/{name}.npy", mmap_mode="r")) for name in names}

    def __len__(self):
        return self._length

    def __getitem__(self, index):
        return {name: torch.from_numpy(array[index].copy()) for name, array in self._arrays.items()}


def _get_tree_cpu_s():
    processes = psutil.Process(), *psutil.Process().children(recursive=True)
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def compare_loaders(key, directory, epoch_count=3):
    """Print the pairs per second of shuffled epochs after the first, with the page cache warm."""
    loaders = {
        name: torch.utils.data.DataLoader(dataset, 256, shuffle=True, num_workers=2, persistent_workers=True)
        for name, dataset in {"store": open_dataset(key), ".npy": NpyDataset(directory)}.items()
    }
    rates = {name: [] for name in loaders}
    for _ in range(1 + epoch_count):
        for name, loader in loaders.items():
            started_s, started_cpu_s = time.perf_counter(), _get_tree_cpu_s()
            count = sum(len(batch["img_t"]) for batch in loader)
            rates[name].append((count / (time.perf_counter() - started_s), count / (_get_tree_cpu_s() - started_cpu_s)))
    for name, samples in rates.items():
        wall_rate, cpu_rate = map(median, zip(*samples[1:], strict=True))
        print(f"{name}: {wall_rate:,.0f} pairs a second, {cpu_rate:,.0f} per CPU second")
