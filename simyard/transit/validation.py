"""Checks that the design flow makes before any work."""

import logging

from simyard.errors import InputError
from simyard.transit.config import DesignConfig
from simyard.transit.feasibility import check_fleet, check_limits
from simyard.transit.outputs import get_design_destination
from simyard.transit.sources import find_policy_file, read_design_inputs

log = logging.getLogger(__name__)


def validate_design_config(config: DesignConfig) -> None:
    """Check the city, the limits, the policy and the output directory.

    The limits on a generated city are checked later, by the task that generates it.
    """
    if config.require_city and config.city is None:
        raise InputError(
            "city is required: this preset holds only the route limits of a benchmark city, which simyard does not "
            "ship. Give the path of its files, as in --city dir/Mumford0"
        )
    inputs = read_design_inputs(config)
    if config.city:
        check_limits(inputs.city, inputs.limits, inputs.rules)
    if config.fleets:
        if config.fleets[0] < inputs.limits.n_routes and not inputs.rules.fixed_frequencies:
            raise InputError(
                f"a fleet of {config.fleets[0]} cannot run {inputs.limits.n_routes} routes; lower --n-routes"
            )
        if config.city:
            check_fleet(inputs.city, config.fleets[0], config)
    elif inputs.rules.fixed_frequencies:
        log.warning("%s has frequencies, which a design uses only with --fleet", config.fixed_routes)
    find_policy_file(config)
    get_design_destination(config).check(force=config.force)
