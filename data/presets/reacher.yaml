eval:
  smoke: {n_eval: 200}
ou:
  smoke: {rho: 0.9, n_train: 200}
traj:
  smoke: {delta: 8, n_train: 200, n_episodes: 10}
  demo: {delta: 8, n_train: 2000, n_episodes: 200}
episodes:
  smoke: {n_episodes: 2, size_px: 32, spot_check_frames: 0}
evaluate:
  smoke: {untrained: true, n_fit: 100, n_eval: 100}
train:
  smoke: &tiny {n_train: 256, n_eval: 100, epochs: 2, batch_size: 64, channels: 4, directions: 8}
  # A narrower network on fewer pairs. At rho 0.9 it learns both joints in one to three minutes on two cores.
  quick: &quick {n_train: 20000, epochs: 10, batch_size: 128, channels: 8, directions: 16, lr: 0.005, lamb: 0.005}
  demo: {<<: *quick, n_eval: 2000, epochs: 5, spot_check_frames: 0}
sweep:
  smoke: {<<: *tiny, rhos: [0.9], deltas: [8], lambs: [0.001, 0.01], seeds: [0], n_episodes: 8, spot_check_frames: 0}
