train:
  smoke: {synthetic_s: 20, train: [0], test: [1], rounds: 2, environments: 16, decisions: 8, bc_steps: 5}
  demo: {synthetic_s: 120, train: [0], test: [1], rounds: 25, bc_steps: 200}
  features: {inputs: features}
  # The original script's set-up, without its faults. It needs --data.
  original:
    location: DR_USA_Roundabout_FT
    train: [0]
    test: [0]
    ego: 54
    animate: 54
    inputs: raster
    hidden: [512]
    discriminator_inputs: raster
    rounds: 20
    environments: 32
    decisions: 32
    passes: 10
    minibatch: 64
    lr: 0.0003
    entropy_weight: 0
    collision_cost: 0
    acceleration_cost: 0
    tracking_cost: 0
    stalled_fraction: 0
    option_speeds_mps: [0, 2, 4, 6, 8]
evaluate:
  smoke: {synthetic_s: 20, test: [1], driver: rule-6}
