"""Closed-loop simulation, in which one driver controls every vehicle and nothing is replayed."""

import numpy as np

from simyard.driving.definitions import HISTORY_LENGTH, STATE_DTYPE, Array, Ending
from simyard.driving.drivers import Driver, OptionDriver
from simyard.driving.episodes import Episodes
from simyard.driving.faults import assign_faults
from simyard.driving.simulator import OPTION_DTYPE, Simulator
from simyard.driving.simulator.kernels.safety import compute_option_acceleration
from simyard.driving.states import EMPTY_SLOT, NOT_ENTERED, copy_ego_states, view_states
from simyard.runtime.progress import raise_if_cancelled


class World:
    """The vehicles of a scene's recordings, which advance side by side without seeing each other's traffic.

    A vehicle enters at its recorded time or, if there is no room, as soon as there is. It leaves when it arrives,
    collides or times out. Time is skipped while no vehicle is present.

    Attributes:
        simulator: A simulator with no replayed traffic, for observing the results of `get_states`.
        running: The sorted indices of the vehicles that are present.
        options: Each vehicle's latest option.
        entry_delays: The steps by which each vehicle entered late.
    """

    def __init__(self, simulator: Simulator) -> None:
        scene = simulator.scene.without_replay
        self.simulator, vehicle_count = Simulator(scene, simulator.rules), len(scene.vehicles)
        self._records = np.zeros(vehicle_count + 1, STATE_DTYPE)  # The last one fills the unused slots.
        self._records[:-1], self._records["vehicle"][-1] = self.simulator.create_states(scene.egos(None)), EMPTY_SLOT
        self._records["steps"] = NOT_ENTERED
        self._end_frames = scene.vehicles["end_frame"].copy()  # Identifies a vehicle's recording.
        self._entry_steps = scene.compute_entry_steps()
        self._queue = np.argsort(self._entry_steps, kind="stable")
        self._exit_steps = np.zeros(vehicle_count, int)
        self._departed = self.running = np.empty(0, int)
        self._plans = np.zeros(vehicle_count, OPTION_DTYPE)  # What remains of each option.
        self.options, self.entry_delays = np.zeros((2, vehicle_count), int)
        self._step_count = 0
        self._admit_vehicles()

    def get_states(self, vehicles: Array) -> Array:
        """Return a state with each of `vehicles` as the ego, and the rest of its recording in the slots."""
        visible = np.sort(np.concatenate([self.running, self._departed]))
        return _gather_states(self._records, vehicles, visible, self._end_frames)

    def needs_option(self, vehicles: Array) -> Array:
        return np.asarray(self._plans["steps"][vehicles] == 0)

    def start_options(self, vehicles: Array, options: Array) -> None:
        self.options[vehicles], self._plans[vehicles] = options, self.simulator.options[options]

    def step_options(self) -> tuple[Array, Array]:
        """Call `step` with the accelerations of the running options, and end those that are predicted to collide."""
        plans = self._plans[self.running]
        self._plans["steps"][self.running] -= 1
        result = self.step(
            compute_option_acceleration(plans["speed"], plans["steps"], self._records["v"][self.running])
        )
        running = self.running
        checked = running[self.simulator.is_interruptible(self.options[running]) & ~self.needs_option(running)]
        is_safe = self.simulator.check_plans(self.get_states(checked), self._plans[checked, None])[:, 0]
        self._plans["steps"][checked[~is_safe]] = 0
        return result

    def step(self, accelerations_mps2: Array) -> tuple[Array, Array]:
        """Advance the `running` vehicles by 0.1 s.

        Returns:
            The states, without slots, that those vehicles had before the step, and their whole states after it.
        """
        stepped, self._step_count = self.running, self._step_count + 1
        previous_states, moved = self._records[stepped], self._records[stepped]
        self.simulator.step(moved, accelerations_mps2)
        self._records[stepped] = moved
        self._age_departed_vehicles()
        states = self.get_states(stepped)
        is_colliding = (self.simulator.find_collisions(states)["vehicle"] >= 0) & (states["ending"] != Ending.ARRIVAL)
        states["ending"][is_colliding] = Ending.COLLISION
        has_ended = states["ending"] != Ending.RUNNING
        self.running, self._departed = stepped[~has_ended], np.concatenate([self._departed, stepped[has_ended]])
        self._exit_steps[stepped[has_ended]] = self._step_count
        self._records["s"][stepped[has_ended], 0] = np.inf
        self._admit_vehicles()
        return previous_states, states

    def _age_departed_vehicles(self) -> None:
        """Keep each vehicle that has left for as long as the older frames of a raster show it."""
        if len(self._departed):
            self._departed = self._departed[self._step_count - self._exit_steps[self._departed] < HISTORY_LENGTH - 1]
            self._records["s"][self._departed, 1:] = self._records["s"][self._departed, :-1]
            self._records["steps"][self._departed] += 1

    def _admit_vehicles(self) -> None:
        if len(self._queue) and not len(self.running) and self._entry_steps[self._queue[0]] > self._step_count:
            self._step_count, self._departed = self._entry_steps[self._queue[0]], self._departed[:0]
        due = self._queue[: np.searchsorted(self._entry_steps[self._queue], self._step_count, "right")]
        while len(due):
            delays = self._step_count - self._entry_steps[due]
            states = self.get_states(due)
            states["steps"] = 0
            if not (is_clear := self.simulator.check_entries(states, delays > 0)).any():
                break
            entrant, due = due[is_clear][0], due[is_clear][1:]
            self._records["steps"][entrant], self.entry_delays[entrant] = 0, delays[is_clear][0]
            self.running, self._queue = np.sort(np.append(self.running, entrant)), self._queue[self._queue != entrant]


def _gather_states(records: Array, egos: Array, visible: Array, groups: Array) -> Array:
    """Build a state for each index in `egos` from `records`, whose last item is an empty slot.

    Args:
        visible: The indices of the records that fill the slots of the egos in the same group, sorted by group.
        groups: The group of each record.
    """
    starts, stops = (np.searchsorted(groups[visible], groups[egos], side) for side in ("left", "right"))
    positions = starts[:, None] + np.arange((stops - starts).max(initial=0))
    others = np.append(visible, -1)[np.where(positions < stops[:, None], positions, -1)]
    return view_states(records.take(np.column_stack([egos, others])))


def drive_closed_loop(simulator: Simulator, driver: Driver) -> Episodes:
    """Run one episode for each vehicle of the scene, all under `driver` at once."""
    world, visited, vehicle_count = World(simulator), [], len(simulator.scene.vehicles)
    final_states, is_at_fault = np.empty(vehicle_count, STATE_DTYPE), np.zeros(vehicle_count, bool)
    while len(running := world.running):
        raise_if_cancelled()
        if isinstance(driver, OptionDriver):
            if len(deciding := running[world.needs_option(running)]):
                world.start_options(deciding, driver.select_options(world.simulator, world.get_states(deciding)))
            previous_states, states = world.step_options()
        else:
            previous_states, states = world.step(
                driver.compute_accelerations(world.simulator, world.get_states(running))
            )
        visited.append(previous_states)
        final_states[running] = copy_ego_states(states)
        if (states["ending"] == Ending.COLLISION).any():
            is_at_fault[running] = assign_faults(world.simulator, states)
    return Episodes.from_batches(visited, final_states, is_at_fault, world.entry_delays)


def restore_world_states(simulator: Simulator, episodes: Episodes, vehicle: int) -> Array:
    """Return one vehicle's states in the closed-loop `episodes`, with the other vehicles in the slots."""
    assert episodes.entry_delays is not None
    scene, steps = simulator.scene, episodes.steps
    entry_steps = scene.compute_entry_steps() + episodes.entry_delays
    others = np.concatenate([steps, episodes.final_states[episodes.final_states["ending"] == Ending.COLLISION]])
    others = others[scene.vehicles["end_frame"][others["vehicle"]] == scene.vehicles["end_frame"][vehicle]]
    times = entry_steps[others["vehicle"]] + others["steps"] - entry_steps[vehicle]
    ego_states = episodes.get_states(vehicle)
    records = np.concatenate([others[np.argsort(times, kind="stable")], ego_states, np.zeros(1, STATE_DTYPE)])
    records["vehicle"][-1] = EMPTY_SLOT
    groups = np.concatenate([np.sort(times), ego_states["steps"]])
    return _gather_states(records, len(others) + ego_states["steps"], np.arange(len(others)), groups)
