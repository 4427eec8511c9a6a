"""Driving: train a policy that imitates recorded drivers, and compare it with the baselines."""

import logging
from typing import Any

from prefect.futures import PrefectFuture

from simyard.driving import outputs, validation
from simyard.driving.config import EvaluateConfig, ExperimentConfig, Learning, Rules, TrainConfig
from simyard.driving.scenes import Scene
from simyard.driving.scenes.discovery import find_dataset_files
from simyard.driving.speeds import list_speed_warnings
from simyard.driving.splits import Selection, resolve_split
from simyard.driving.tables import USER_DRIVER, list_overlap_warnings
from simyard.runtime.entry_points import EntryPoint
from simyard.runtime.reports import summarize_output
from simyard.store import Artifact, StoredFile
from simyard.tasks import Outcome, export, pipeline, unmapped
from simyard.tasks.driving import (
    concatenate_scenes,
    describe_policy,
    evaluate_baseline,
    evaluate_cloning,
    evaluate_policy,
    evaluate_user_driver,
    generate_scene,
    read_scene,
    record_demonstrations,
    report_evaluation,
    train_cloning,
    train_policy,
)

log = logging.getLogger(__name__)

Evaluations = dict[str, PrefectFuture[Artifact]]


@pipeline(check=validation.validate_train_config, label="seed={config.seed}")
def driving_train(config: TrainConfig) -> Outcome:
    """Train a policy by GAIL over safe options, and evaluate it beside the baselines."""
    split, cloning, device = resolve_split(config), config.cloning, config.training_device
    scenes = _submit_scene(config, split.train), _submit_scene(config, split.test)
    # A file is keyed by its content, so an equal scene from other inputs or reader code reuses the policy.
    train_scene, test_scene = (scene.result()[outputs.SCENE_FILE] for scene in scenes)
    rules = validation.resolve_training_rules(config, Scene(**train_scene.load()))
    learning, trained_with = config.select_fields(Learning), outputs.describe_policy_training(config, split, rules)
    settings = outputs.describe_settings(config, split, rules, trained_with)
    warnings = _check_test_scene(test_scene, settings, rules, config.animate)

    demonstrations = record_demonstrations.submit(train_scene, config.ego, rules.max_steps)
    training_run = train_policy.submit(train_scene, demonstrations, rules, learning, trained_with, device)
    cloning_weights = train_cloning.submit(train_scene, demonstrations, rules, cloning, device)
    evaluations: Evaluations = {
        name: evaluate_policy.submit(test_scene, variant, False, training_run, None, device)
        for name, variant in outputs.list_policy_variants(rules).items()
    }
    evaluations["bc"] = evaluate_cloning.submit(test_scene, rules, False, cloning_weights, cloning, device)
    evaluations |= _submit_baselines(test_scene, rules, False, config.seed)
    report = report_evaluation(settings, warnings, test_scene, rules, evaluations, config.animate, training_run)
    directory = export(report, outputs.get_train_destination(config, split))
    return Outcome(report, summarize_output(directory, report.result | {"warnings": warnings}))


@pipeline(check=validation.validate_evaluate_config, label="evaluate")
def driving_evaluate(config: EvaluateConfig) -> Outcome:
    """Evaluate a saved policy, a user's driver or a baseline, beside the baselines."""
    split, cloning, device, closed_loop = resolve_split(config), config.cloning, config.device, config.closed_loop
    policy_file = config.policy and outputs.resolve_policy_file(config.policy)
    description = describe_policy(policy_file).result if policy_file else {}
    test_scene = _submit_scene(config, split.test).result()[outputs.SCENE_FILE]
    train_scene = _submit_scene(config, split.train).result()[outputs.SCENE_FILE] if split.train else None
    loaded_train_scene = Scene(**train_scene.load()) if train_scene else None
    rules = validation.resolve_evaluation_rules(config, description.get("rules"), loaded_train_scene)
    settings = outputs.describe_settings(config, split, rules, description.get("trained_with"))
    warnings = _check_test_scene(test_scene, settings, rules, config.animate)

    sampling_seed = config.seed if config.sample else None
    evaluations: Evaluations = {
        name: evaluate_policy.submit(test_scene, variant, closed_loop, policy_file, sampling_seed, device)
        for name, variant in outputs.list_policy_variants(rules).items()
        if policy_file
    }
    if config.has_user_driver:
        evaluations[USER_DRIVER] = evaluate_user_driver.submit(
            test_scene, rules, closed_loop, EntryPoint(config.driver), config.driver_inputs, config.actions
        )
    if train_scene:
        demonstrations = record_demonstrations.submit(train_scene, None, rules.max_steps)
        cloning_weights = train_cloning.submit(train_scene, demonstrations, rules, cloning, device)
        evaluations["bc"] = evaluate_cloning.submit(test_scene, rules, closed_loop, cloning_weights, cloning, device)
    evaluations |= _submit_baselines(test_scene, rules, closed_loop, config.seed)
    if config.driver and not config.has_user_driver:
        evaluations = {config.driver: evaluations[config.driver], **evaluations}  # The report is about the first.
    report = report_evaluation(settings, warnings, test_scene, rules, evaluations, config.animate, None)
    directory = export(report, outputs.get_evaluate_destination(config, split))
    return Outcome(report, summarize_output(directory, report.result | {"warnings": warnings}))


def _submit_scene(config: ExperimentConfig, selection: Selection) -> PrefectFuture[Artifact]:
    scenes = [
        read_scene.submit(find_dataset_files(config.data, location, recordings), config.check_map)
        if config.data
        else generate_scene.submit(recordings, config.synthetic_s)
        for location, recordings in selection.items()
    ]
    return scenes[0] if len(scenes) == 1 else concatenate_scenes.submit(scenes)


def _submit_baselines(scene: StoredFile, rules: Rules, closed_loop: bool, seed: int) -> Evaluations:
    names, seeds = outputs.list_baselines(seed)
    baselines = evaluate_baseline.map(unmapped(scene), unmapped(rules), unmapped(closed_loop), names, seeds)
    return dict(zip(names, baselines, strict=True))


def _check_test_scene(
    scene: StoredFile, settings: dict[str, Any], rules: Rules, animated_track: int | None
) -> list[str]:
    """Before any training, raise InputError if `scene` lacks `animated_track`, and log and return the warnings."""
    loaded_scene = Scene(**scene.load())
    if animated_track is not None:
        loaded_scene.find_vehicle(animated_track)
    warnings = list_overlap_warnings(settings) + list_speed_warnings(loaded_scene, rules)
    for warning in warnings:
        log.warning("%s", warning)
    return warnings
