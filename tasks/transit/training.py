"""The tasks that generate cities, train the policy and evaluate it."""

import json
from typing import Any, Literal

from simyard.store import Artifact, Workspace, get_library_versions
from simyard.tasks import step
from simyard.transit.learning import outputs
from simyard.transit.learning.config import GenerationConfig, LearningConfig
from simyard.transit.learning.policyfiles import parse_policy
from simyard.transit.learning.sources import CityShard, EvaluationSpec, UserCities


@step(spread=True, label="generate cities {shard.start} to {shard.stop}")
def generate_cities(work: Workspace, settings: GenerationConfig, shard: CityShard) -> None:
    """Generate one shard of the stored cities."""
    from simyard.transit.learning.training.datasets import generate_stored_layouts, save_layouts

    save_layouts(generate_stored_layouts(settings, range(*shard)), work.folder / outputs.CITIES_FILE)


@step(gpu=True, keep=True)
def train_policy(
    work: Workspace,
    training_shards: list[Artifact],
    validation_shards: list[Artifact],
    user_cities: UserCities,
    settings: LearningConfig,
    device: str,
) -> dict[str, Any]:
    """Train a policy by REINFORCE, and save the best one, the weights of its epochs and its scalars."""
    from simyard.transit.learning.training.datasets import load_dataset
    from simyard.transit.learning.training.eventfiles import open_scalar_log
    from simyard.transit.learning.training.trainer import Trainer

    training = (shard[outputs.CITIES_FILE].load() for shard in training_shards)
    validation = (shard[outputs.CITIES_FILE].load() for shard in validation_shards)
    trainer = Trainer(load_dataset(settings, training, validation, user_cities), device)
    with open_scalar_log(work.folder / outputs.EVENTS_FILE) as log_record:
        trainer.train(work.checkpoints, on_record=log_record)
    return outputs.write_training_results(work.folder, trainer)


@step(label="evaluate {variant} policy")
def evaluate_policy(
    work: Workspace,
    training_run: Artifact,
    variant: Literal["trained", "untrained"],
    spec: EvaluationSpec,
    sample_count: int,
    seed: int,
) -> None:
    """Find the best sampled network for each test city, at alpha 0, 0.5 and 1."""
    from simyard.transit.learning.evaluation import ALPHAS, build_test_cases, evaluate_best_sample

    file_name = outputs.POLICY_FILE if variant == "trained" else outputs.format_epoch_name(0)
    policy = parse_policy(training_run[file_name].read())
    rows = [
        evaluate_best_sample(policy, city, limits, alpha, sample_count, seed, force_linking=spec.problem.force_linking)
        for city, limits in build_test_cases(spec)
        for alpha in ALPHAS
    ]
    (work.folder / outputs.EVALUATION_FILE).write_text(json.dumps(rows))


@step()
def report_training(
    work: Workspace,
    settings: LearningConfig,
    training_run: Artifact,
    evaluations: dict[str, Artifact],
    spec: EvaluationSpec,
    sample_count: int,
    run_name: str,
) -> dict[str, Any]:
    """Compare the trained policy with the untrained one, and collect the run's output files."""
    from simyard.transit.learning import reports
    from simyard.transit.learning.evaluation import build_test_cases

    rows = {variant: evaluation[outputs.EVALUATION_FILE].load() for variant, evaluation in evaluations.items()}
    (work.folder / outputs.EVALUATION_FILE).write_text(json.dumps(rows))
    for source, target in outputs.map_output_names(run_name, outputs.get_checkpoint_epochs(settings)).items():
        training_run[source].copy_to(work.folder / target)

    report = reports.build_training_report(training_run.result, rows, sample_count)
    last_city, _ = build_test_cases(spec)[-1]
    reports.add_networks(report, last_city, rows)
    reports.add_curves(report, training_run[outputs.HISTORY_FILE].load())
    report.add_settings(settings.model_dump(mode="json", exclude_none=True))
    report.save(work.folder)
    return {
        "best_cost": training_run.result["best_cost"],
        "best_epoch": training_run.result["best_epoch"],
        "untrained_cost": training_run.result["costs"][0],
        "evaluation": {
            variant: [{key: row[key] for key in ("city", "alpha", "cost", "feasible")} for row in variant_rows]
            for variant, variant_rows in rows.items()
        },
        "provenance": {"versions": get_library_versions(["simyard", "torch"])},
    }
