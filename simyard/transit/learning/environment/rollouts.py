"""Run the construction environment to completion under a policy, and record what REINFORCE needs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simyard.errors import SimyardError
from simyard.runtime.jit.decorators import kernel
from simyard.runtime.progress import raise_if_cancelled
from simyard.transit.definitions import Array
from simyard.transit.learning.environment.actions import HALT
from simyard.transit.learning.environment.construction import ConstructionEnv

_DRAW_COUNT = 8
_GRADIENT_TERM_DTYPE = np.dtype(
    [("row", "i8"), ("network_index", "i8"), ("route", "i8"), ("log_probability", "f4"), ("entropy", "f4")]
)


class DivergenceError(SimyardError):
    """The policy's outputs are NaN or infinite."""


class RolloutTrace(NamedTuple):
    """A rollout's gradients, as weighted sums over a subsample of its actions.

    The gradient of an action's log-probability is that of its logit minus the probability-weighted mean over all
    actions. Eight systematic draws estimate that mean without bias, so the backward pass needs at most nine rows
    per decision, whatever the city's size. The entropy gradient, from the same draws, is slightly biased.
    """

    features: Array
    nodes: Array
    terms: Array
    """For each row: its network, its route, and its logit's weight in that route's log-probability and entropy."""
    log_probabilities: Array
    """Of the path actions, and of the halt-or-continue decisions. Shape (network_count, n_routes, 2)."""


def compute_uniform_logits(features: Array, nodes: Array) -> Array:
    return np.zeros(len(nodes), np.float32)


def run_rollout(
    env: ConstructionEnv,
    compute_logits: Callable[[Array, Array], Array],
    rng: np.random.Generator | None,
    *,
    record_trace: bool = False,
) -> RolloutTrace | None:
    """Finish every network. If `rng` is None, take the most probable action at each step.

    Raises:
        DivergenceError: If a logit is not finite.
    """
    state, actions = env.networks.state, env.actions
    log_probabilities = np.zeros((*env.networks.route_lengths.shape, 2))
    rows = np.empty(len(state), np.int64)
    terms = np.empty(record_trace * (_DRAW_COUNT + 1) * len(state), _GRADIENT_TERM_DTYPE)
    recorded_steps = []
    while len((legal_actions := env.list_actions())[1]):
        raise_if_cancelled()
        logits = compute_logits(*legal_actions)
        if not np.isfinite(logits).all():
            raise DivergenceError("the policy's outputs are NaN or infinite; if its training diverged, lower --lr")
        uniforms = rng.random((len(state), 2)) if rng else np.empty((0, 2))
        term_count = _select_actions(
            logits, actions.offsets, actions.moves, state, uniforms, rows, log_probabilities, terms
        )
        if record_trace:
            recorded_steps.append(
                (*(array[terms["row"][:term_count]] for array in legal_actions), terms[:term_count].copy())
            )
        env.apply_actions(rows)
    if not record_trace:
        return None
    features, nodes, terms = map(np.concatenate, zip(*recorded_steps, strict=True))
    return RolloutTrace(features, nodes, terms, log_probabilities)


@kernel
def _select_actions(
    logits: Array,
    offsets: Array,
    moves: Array,
    state: Array,
    uniforms: Array,
    rows: Array,
    log_probabilities: Array,
    terms: Array,
) -> int:
    """Select an action row for each network. If `terms` is not empty, fill it and return the number of terms."""
    cumulative, term_count = np.empty(len(logits)), 0
    for index in range(len(rows)):
        first_row, last_row = offsets[index], offsets[index + 1] - 1
        rows[index] = -1
        if last_row < first_row:
            continue
        can_halt, selected, total = moves[last_row].kind == HALT, first_row, 0.0
        for row in range(first_row, last_row + 1 - can_halt):
            selected = row if logits[row] > logits[selected] else selected
        max_logit = max(logits[selected], logits[last_row])
        for row in range(first_row, last_row + 1):
            total += np.exp(logits[row] - max_logit)
            cumulative[row] = total
        if len(uniforms):
            selected = first_row
            while selected < last_row and cumulative[selected] <= uniforms[index, 0] * total:
                selected += 1
        elif (
            can_halt and 2 * np.exp(logits[last_row] - max_logit) > total
        ):  # Halting is more probable than all paths together.
            selected = last_row
        rows[index] = selected
        if not len(terms) or first_row == last_row:
            continue

        route, route_log_probabilities = state[index].route_count, log_probabilities[index, state[index].route_count]
        log_probability = logits[selected] - max_logit - np.log(total)
        halt_log_probability = 0.0
        if can_halt:
            halt_log_probability = log_probability if selected == last_row else np.log(cumulative[last_row - 1] / total)
        route_log_probabilities[0] += log_probability - halt_log_probability
        route_log_probabilities[1] += halt_log_probability

        start, draw_count, mean_logit = term_count, 0, 0.0
        for row in range(first_row, last_row + 1):
            previous_draw_count = draw_count
            while (
                draw_count < _DRAW_COUNT and (draw_count + uniforms[index, 1]) * total < _DRAW_COUNT * cumulative[row]
            ):
                draw_count += 1
            draw_fraction = (draw_count - previous_draw_count) / _DRAW_COUNT
            if draw_fraction or row == selected:
                term = terms[term_count]
                term.row, term.network_index, term.route = row, index, route
                term.log_probability, term.entropy = (row == selected) - draw_fraction, draw_fraction
                mean_logit += draw_fraction * logits[row]
                term_count += 1
        for term in terms[start:term_count]:
            term.entropy *= mean_logit - logits[term.row]
        term_count -= term_count == start + 1  # Every draw was the chosen row, so both weights are 0.
    return term_count
