"""Transit: design a bus network for a city, and train and tune the policy that constructs one."""

import logging
from functools import partial

from prefect.futures import PrefectFuture

from simyard.runtime.reports import summarize_output
from simyard.store import Artifact
from simyard.tasks import Outcome, export, pipeline, unmapped
from simyard.tasks.transit.design import design_network, design_network_with_fleet, report_design
from simyard.tasks.transit.training import evaluate_policy, generate_cities, report_training, train_policy
from simyard.tasks.transit.tuning import report_tuning, run_trial
from simyard.transit.config import DesignConfig, Search, ServiceConfig
from simyard.transit.learning.config import GenerationConfig, LearningConfig, TrainConfig, TuneConfig, TuningConfig
from simyard.transit.learning.outputs import get_train_destination, get_tune_destination, summarize_training
from simyard.transit.learning.sources import build_evaluation_spec, read_user_cities, split_city_shards
from simyard.transit.learning.validation import validate_train_config, validate_tune_config
from simyard.transit.outputs import get_design_destination
from simyard.transit.sources import describe_search_hardware, find_policy_file, read_design_inputs
from simyard.transit.validation import validate_design_config

log = logging.getLogger(__name__)


@pipeline(check=validate_design_config, label="{config.method} {config.objective_label}")
def transit_design(config: DesignConfig) -> Outcome:
    """Design a feasible network for a city, and the Pareto front if there are several alphas or fleets."""
    inputs, search, service = (
        read_design_inputs(config),
        config.select_fields(Search),
        config.select_fields(ServiceConfig),
    )
    policy, hardware = find_policy_file(config), describe_search_hardware(config)
    searches = [
        partial(design_network_with_fleet.submit, inputs, fleet, service, search) for fleet in config.fleets
    ] or [partial(design_network.submit, inputs, alpha, search, policy) for alpha in config.alphas]
    networks: list[PrefectFuture[Artifact]] = []
    for submit_search in searches:
        # Timed searches run in sequence, because each needs every core for its whole budget.
        networks.append(submit_search(hardware, wait_for=networks[-1:] if search.budget_seconds else None))
    report = report_design(inputs, config.alpha, config.fleet, service, networks)
    directory = export(report, get_design_destination(config))
    return Outcome(report, summarize_output(directory, report.result))


@pipeline(check=validate_train_config, label="seed={config.seed}")
def transit_train(config: TrainConfig) -> Outcome:
    """Train a route policy by REINFORCE, and compare it with the untrained one."""
    settings, user_cities = config.select_fields(LearningConfig), read_user_cities(config)
    spec = build_evaluation_spec(config, user_cities)
    training_shards, validation_shards = (
        generate_cities.map(unmapped(config.select_fields(GenerationConfig)), shards)
        for shards in split_city_shards(config)
    )
    training_run = train_policy.submit(training_shards, validation_shards, user_cities, settings, config.device)
    evaluations = {
        variant: evaluate_policy.submit(training_run, variant, spec, config.test_samples, config.seed)
        for variant in ("trained", "untrained")
    }
    report = report_training(settings, training_run, evaluations, spec, config.test_samples, config.run_name)
    if report.result["best_cost"] >= report.result["untrained_cost"]:
        log.warning("training did not lower the validation cost; train for longer, or change --lr")
    directory = export(report, get_train_destination(config))
    return Outcome(report, summarize_training(directory, config.run_name, report.result))


@pipeline(check=validate_tune_config, label="{config.trials} trials")
def transit_tune(config: TuneConfig) -> Outcome:
    """Search for the policy's best settings with Optuna, with one task for each trial."""
    tuning, user_cities = config.select_fields(TuningConfig), read_user_cities(config)
    training_shards, validation_shards = (
        generate_cities.map(unmapped(config.select_fields(GenerationConfig)), shards)
        for shards in split_city_shards(config)
    )
    trials: list[PrefectFuture[Artifact]] = []
    for index in range(config.trials):
        earlier_trials = trials[: index - index % config.parallel]  # Trials of one round do not wait for each other.
        trials.append(
            run_trial.submit(
                training_shards, validation_shards, user_cities, tuning, index, earlier_trials, config.device
            )
        )
    settings = config.model_dump(
        mode="json",
        include={*LearningConfig.model_fields, "cities", "city", "train_cities", "validation_cities"},
        exclude_none=True,
    )
    report = report_tuning(settings, trials, config.run_name)
    directory = export(report, get_tune_destination(config))
    return Outcome(report, summarize_training(directory, config.run_name, report.result))
