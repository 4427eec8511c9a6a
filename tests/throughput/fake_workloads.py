"""Workloads with a known speed or a known failure."""

import hashlib
import os
import signal
import threading
import time

import numpy as np

from simyard.throughput.workloads import Workload


class SleepingWorkload(Workload):
    def step(self):
        time.sleep(0.001)
        return self.setup.num_envs


class ContendedWorkload(Workload):
    """Shares its core with a busy thread that does not hold the GIL."""

    def __init__(self, setup):
        super().__init__(setup)
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 10**9), daemon=True).start()

    def step(self):
        return sum(range(100_000))


class TransientNanWorkload(Workload):
    """Holds a NaN at its third step only, as when an environment resets itself."""

    def reset(self):
        self.steps = 0

    def step(self):
        self.steps += 1
        return 1

    def states(self):
        return [np.array([1.0, np.nan if self.steps == 3 else 2.0])]


class CrashingWorkload(Workload):
    def step(self):
        os.kill(os.getpid(), signal.SIGSEGV)


class RaisingWorkload(Workload):
    def step(self):
        class Unknown(Exception):
            pass

        raise Unknown("<b>no such robot</b>")


class HangingWorkload(Workload):
    def step(self):
        time.sleep(600)


class AllocatingWorkload(SleepingWorkload):
    def __init__(self, setup):
        super().__init__(setup)
        np.save("kernel_cache.npy", np.ones(50_000_000, np.uint8)[:10_000])
