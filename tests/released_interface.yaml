# The interface of release 0.3.0: every command with its flags and presets, and the Python names in its documentation.
# Entries are never removed or edited.
flags:
  demo: --out --size --force --dask --store --preset
  nightly: --out --pipelines --force --dask --store --preset
  reacher eval: --n-eval --eval-seed --data-root --render-seed --spot-check-frames --renderer --floor --size-px --force
    --dask --store --preset
  reacher ou: --rho --n-train --data-root --render-seed --spot-check-frames --renderer --floor --size-px --force --dask
    --store --preset
  reacher traj: --delta --h5-path --n-episodes --episode-seed --n-train --data-root --render-seed --spot-check-frames
    --renderer --floor --size-px --force --dask --store --preset
  reacher train: --data-dir --eval-dir --rho --out --lamb --seed --epochs --batch-size --lr --weight-decay --channels
    --directions --precision --device --n-eval --eval-seed --n-train --render-seed --spot-check-frames --renderer
    --floor --size-px --force --dask --store --preset
  reacher sweep: --rhos --deltas --lambs --seeds --out --h5-path --n-episodes --episode-seed --epochs --batch-size
    --lr --weight-decay --channels --directions --precision --device --n-eval --eval-seed --n-train --render-seed
    --spot-check-frames --renderer --floor --size-px --force --dask --store --preset
  garment drape: --out --body --measurements --labels --sim-config --quality --device --workers
  garment chamfer: ''
  garment samples: --out
  garment serve: --host --port --auth --gpus --device --work-dir --keep-work-dir --persistent-workers --max-body-mb
    --max-batch --max-queue --result-ttl-s --cache-gb --bodies --garmentcode-root --default-body --sim-config --metric
    --chamfer-max --quality --sim-timeout --workers --gcd-root --store
  garment index: --example --gcd-root --force --dask --store --preset
  garment score: --specs --out --device --bodies --garmentcode-root --default-body --sim-config --metric --chamfer-max
    --quality --sim-timeout --workers --example --gcd-root --force --dask --store --preset
  driving synthesize: --out --recordings --synthetic-s
  driving train: --train --ego --out --rounds --environments --decisions --passes --minibatch --lr --gamma --gae-lambda
    --clip --entropy-weight --arrival-reward --collision-cost --acceleration-cost --discriminator-inputs --discriminator-steps
    --discriminator-batch --discriminator-lr --discriminator-noise --data --location --test --animate --check-map
    --device --synthetic-s --mask --max-steps --raster-px --metres-per-px --option-speeds-mps --option-steps --bc-steps
    --seed --threads --inputs --hidden --force --dask --store --preset
  driving evaluate: --policy --driver --mask --max-steps --train --out --data --location --test --animate --check-map
    --device --synthetic-s --raster-px --metres-per-px --option-speeds-mps --option-steps --bc-steps --seed --threads
    --inputs --hidden --force --dask --store --preset
  transit score: --city --routes-file --n-routes --min-stops --max-stops --alpha --preset
  transit design: --city --n-routes --min-stops --max-stops --alpha --sweep --policy --out --method --seconds --evaluations
    --seed --start --chains --city-stops --streets --demand --city-seed --force --dask --store --preset
  transit train: --test-cities --test-samples --out --cities --city --device --run-name --dataset --epochs --batch-size
    --samples --baseline --rolling-rate --discount --reward-scale --optimizer --lr --weight-decay --entropy-weight
    --decay --checkpoint-rate --seed --threads --width --heads --depth --dropout --scorer-width --n-routes --min-stops
    --max-stops --vary-limits --alpha --force-linking --city-stops --streets --demand --city-seed --force --dask --store
    --preset
  transit tune: --trials --parallel --rolling-rate --out --search --startup-trials --cities --city --device --run-name
    --dataset --epochs --batch-size --samples --baseline --discount --reward-scale --optimizer --lr --weight-decay
    --entropy-weight --decay --checkpoint-rate --seed --threads --width --heads --depth --dropout --scorer-width --n-routes
    --min-stops --max-stops --vary-limits --alpha --force-linking --city-stops --streets --demand --city-seed --force
    --dask --store --preset
  throughput check: --since --report --store --min-drop-pct
  throughput import: --machine --device --store
  throughput export: --store
  throughput run: --tasks --output-dir --commit --fail-on-regression --num-envs --num-steps --warmup-steps --samples
    --sample-s --actions --seed --device --timeout-s --tracking-motion --mjlab-python --min-drop-pct --force --dask
    --store --preset
  store ls: --step --store
  store show: --store
  store export: --out --force --store
  store verify: --store
  store gc: --older-than-days --yes --store
  serve: --host --port --auth --schedules --gcd-root --pipelines --dask --store
  deploy: --schedules --gcd-root --pipelines --dask --store
  doctor: --store
presets:
  demo: smoke
  nightly: smoke
  reacher eval: smoke
  reacher ou: smoke
  reacher traj: smoke demo
  reacher train: smoke quick demo
  reacher sweep: smoke
  garment index: smoke
  garment score: smoke demo
  driving train: smoke demo features original
  driving evaluate: smoke
  transit design: smoke demo mandl mumford0 mumford1 mumford2 mumford3
  transit train: smoke quick shipped
  transit tune: smoke
  throughput run: smoke demo mjlab
# module:name under simyard, followed by the keyword parameters that the documentation shows.
python:
  - cli:run_pipeline(pipeline)
  - config:FlowConfig
  - config:LocalPath
  - config:OutputPath
  - config:UNKEYED
  - errors:InputError
  - errors:SimyardError
  - tasks:step(libraries,gpu,keep,spread,measures,label)
  - tasks:gather(futures,label)
  - tasks:pipeline(check)
  - tasks:Outcome(artifact,values,failure)
  - tasks:export(artifact,destination)
  - tasks:Destination(folder,names)
  - tasks:Destination.check(force)
  - store:Artifact.result
  - store:Artifact.__getitem__
  - store:Workspace.folder
  - store:Workspace.checkpoints
  - store:Listing(url)
  - store:Store(url)
  - store:Store.cached(recipe,compute)
  - store:Recipe.of(step,settings,source,libraries)
  - runtime.reports:Report(title,blocks)
  - runtime.reports:Report.save
  - runtime.reports:Table.of_facts
  - runtime.reports:Note(text)
  - runtime.plots:plot(report,caption)
  - runtime.progress:Progress(label,total)
  - runtime.progress:Progress.advance
  - runtime.children:Child.call
  - flows.reacher:reacher_ou
  - reacher.config:OuConfig(rho,n_train,data_root)
  - reacher.render:render
  - reacher.models:Model.load
  - reacher.models:Model.embed
  - reacher.backdrops
  - garment.bodyfiles:read_body
  - garment.drape:Drape.sim_ok
  - garment.drape:Drape.verdict
  - garment.drape:Drape.surface
  - garment.drape:Drape.frames
  - garment.drape:Job(pattern,body,quality)
  - garment.drape:drape
  - garment.many:drape_many(device,workers)
  - garment.pattern:parse_pattern
  - garment.patternfiles:PatternError
  - garment.samples:SAMPLES
  - garment.samples:sample_specification
  - garment.rewards.samples:stretched
  - garment.rewards.client:DEFAULT_URL
  - garment.rewards.client:RewardClient(patience_s)
  - garment.rewards.client:RewardClient.score_batch
  - garment.rewards.client:RewardServerError
  - garment.rewards.grpo:GarmentReward(to_pattern,on_failure,not_json,invalid_pattern)
  - driving.environments
  - driving.config:Rules
  - driving.config:Learning(rounds)
  - driving.scenes:load_scene(data,location,recordings)
  - driving.demonstrations:demonstrate
  - driving.episodes:drive
  - driving.metrics:measure
  - driving.policies:greedy
  - driving.policyfiles:load_policy
  - driving.simulator:Simulator
  - driving.training:Trainer.train
  - transit.city:Limits(n_routes,min_stops,max_stops)
  - transit.cityfiles:read_city
  - transit.config:Search(seconds)
  - transit.cost:evaluate(alpha)
  - transit.design:design
  - transit.feasibility:violations
  - transit.trips:add_route
  - transit.samples:generate_city
  - transit.learning.policyfiles:load_policy
  - transit.learning.sampling:Sampler(alpha,force_linking)
  - transit.learning.sampling:Sampler.best(seed)
  - transit.learning.sampling:Sampler.greedy
  - transit.learning.sampling:Sampler.complete
  - throughput.harness:sample_rates
  - throughput.workloads:Setup(num_envs,num_steps,seed,device)
  - throughput.workloads:Workload.unit
  - throughput.workloads:Workload.reset
  - throughput.workloads:Workload.step
  - throughput.workloads:Workload.states
  - throughput.workloads:Workload.synchronize
  - throughput.workloads:Workload.physics_s
deployments:
  - simyard.flows.demo:demo/default
  - simyard.flows.nightly:nightly/default
  - simyard.flows.store:store_verify/default
  - simyard.flows.reacher:reacher_eval/default
  - simyard.flows.reacher:reacher_ou/default
  - simyard.flows.reacher:reacher_traj/default
  - simyard.flows.reacher:reacher_train/default
  - simyard.flows.reacher:reacher_sweep/default
  - simyard.flows.garment:garment_index/default
  - simyard.flows.garment:garment_score/default
  - simyard.flows.driving:driving_train/default
  - simyard.flows.driving:driving_evaluate/default
  - simyard.flows.transit:transit_design/default
  - simyard.flows.transit:transit_train/default
  - simyard.flows.transit:transit_tune/default
  - simyard.flows.throughput:throughput_run/default
  - simyard.flows.throughput:throughput_run/nightly-throughput
  - simyard.flows.garment:garment_index/nightly-index
  - simyard.flows.nightly:nightly/nightly-pipelines
  - simyard.flows.store:store_verify/weekly-verify
