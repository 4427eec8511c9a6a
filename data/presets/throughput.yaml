run:
  # Samples this short are too noisy to fail a run over.
  smoke: &short {tasks: [gym/Pendulum-v1, gym/CartPole-v1], num_steps: 20, samples: 3, sample_s: 0.02, fail_on_regression: false}
  demo: {<<: *short, tasks: [gym/CartPole-v1, simyard/transit-cost], num_steps: 100, sample_s: 0.1}
  # What mjlab's own script measures.
  mjlab:
    tasks: [Mjlab-Velocity-Flat-Unitree-Go1, Mjlab-Tracking-Flat-Unitree-G1, Mjlab-Lift-Cube-Yam]
    tracking_motion: rll_humanoid/wandb-registry-Motions/lafan_cartwheel:latest
