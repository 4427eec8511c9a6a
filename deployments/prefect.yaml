# Every deployment, defined once. `simyard serve` and `simyard deploy` read this file, add a deployment for each preset,
# and fill in paths and schedules. Prefect takes it as it is too, with every schedule paused:
#
#   prefect --no-prompt deploy --all --prefect-file deployments/prefect.yaml
pull: []

definitions:
  job: &job
    # A run would otherwise begin in a temporary directory, and its outputs would vanish with that.
    working_dir: "{{ $PWD }}"
    env:
      DO_NOT_TRACK: "1"
      PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
      PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
  cpu: &cpu {name: default, parameters: {config: {}}, work_pool: {name: cpu, job_variables: *job}}
  gpu: &gpu {<<: *cpu, work_pool: {name: gpu, job_variables: *job}}
  # A run that finds the last one still going is cancelled, and does not queue.
  exclusive: &exclusive {limit: 1, collision_strategy: CANCEL_NEW}

deployments:
  - {<<: *gpu, entrypoint: "simyard.flows.demo:demo"}
  - {<<: *gpu, entrypoint: "simyard.flows.nightly:nightly"}
  - {<<: *cpu, entrypoint: "simyard.flows.store:store_verify"}
  - {<<: *cpu, entrypoint: "simyard.flows.reacher:reacher_eval"}
  - {<<: *cpu, entrypoint: "simyard.flows.reacher:reacher_ou"}
  - {<<: *cpu, entrypoint: "simyard.flows.reacher:reacher_traj"}
  - {<<: *cpu, entrypoint: "simyard.flows.reacher:reacher_episodes"}
  - {<<: *gpu, entrypoint: "simyard.flows.reacher:reacher_train"}
  - {<<: *gpu, entrypoint: "simyard.flows.reacher:reacher_evaluate"}
  - {<<: *gpu, entrypoint: "simyard.flows.reacher:reacher_sweep"}
  - {<<: *cpu, entrypoint: "simyard.flows.garment:garment_index"}
  - {<<: *gpu, entrypoint: "simyard.flows.garment:garment_score"}
  - {<<: *gpu, entrypoint: "simyard.flows.garment:garment_generate"}
  - {<<: *gpu, entrypoint: "simyard.flows.driving:driving_train"}
  - {<<: *gpu, entrypoint: "simyard.flows.driving:driving_evaluate"}
  - {<<: *cpu, entrypoint: "simyard.flows.transit:transit_design"}
  - {<<: *gpu, entrypoint: "simyard.flows.transit:transit_train"}
  - {<<: *gpu, entrypoint: "simyard.flows.transit:transit_tune"}
  - {<<: *gpu, entrypoint: "simyard.flows.throughput:throughput_run"}

  - <<: *gpu
    name: nightly-throughput
    description: Measures what this machine can run, and ends Failed on a new regression, which it bisects.
    entrypoint: simyard.flows.throughput:throughput_run
    parameters: {config: {bisect: true}}
    schedules: [{cron: "0 1 * * *", timezone: UTC, slug: default, active: false}]
    concurrency_limit: *exclusive

  - <<: *cpu
    name: nightly-index
    description: Indexes the GarmentCodeData batches that have changed. It needs gcd_root.
    entrypoint: simyard.flows.garment:garment_index
    schedules: [{cron: "0 2 * * *", timezone: UTC, slug: default, active: false}]
    concurrency_limit: *exclusive

  - <<: *gpu
    name: nightly-pipelines
    description: Runs every pipeline in turn. Only what has changed is computed.
    entrypoint: simyard.flows.nightly:nightly
    schedules: [{cron: "0 3 * * *", timezone: UTC, slug: default, active: false}]
    concurrency_limit: *exclusive

  - <<: *cpu
    name: weekly-verify
    description: Reads every artifact, and ends Failed if one is corrupt.
    entrypoint: simyard.flows.store:store_verify
    schedules: [{cron: "0 6 * * 0", timezone: UTC, slug: default, active: false}]
    concurrency_limit: *exclusive
