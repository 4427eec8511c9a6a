design:
  smoke: {n_routes: 6, evaluations: 20000}
  demo:
    city_stops: 40
    streets: grid8
    n_routes: 7
    min_stops: 4
    max_stops: 14
    alpha: 0.9
    sweep: [0, 0.25, 0.5, 0.75, 1]
    evaluations: 400000
  # The limits under which the literature compares networks on its five cities. Each needs --city. `score` has them too.
  mandl: {n_routes: 6, min_stops: 2, max_stops: 8, require_city: true}
  mumford0: {n_routes: 12, min_stops: 2, max_stops: 15, require_city: true}
  mumford1: {n_routes: 15, min_stops: 10, max_stops: 30, require_city: true}
  mumford2: {n_routes: 56, min_stops: 10, max_stops: 22, require_city: true}
  mumford3: {n_routes: 60, min_stops: 12, max_stops: 25, require_city: true}
train:
  smoke:
    cities: 20
    city_stops: [10]
    n_routes: [4]
    max_stops: 6
    batch_size: 9
    baseline: group
    samples: 8
    epochs: 2
    test_samples: 4
  quick: {cities: 240, batch_size: 8, baseline: group, samples: 8, epochs: 2, decay: true}
  # What made the policy that simyard ships.
  shipped:
    cities: 4800
    city_stops: [12, 90]
    demand: mixed
    vary_limits: true
    baseline: group
    samples: 8
    batch_size: 16
    epochs: 4
    lr: 0.003
    weight_decay: 0
    entropy_weight: 0.03
    decay: true
    device: cpu
tune:
  # The neural baseline would spend one of the two epochs warming up, and two updates change no validation network.
  smoke: {cities: 20, city_stops: [10], n_routes: [4], max_stops: 6, batch_size: 9, baseline: group, samples: 8, epochs: 2, trials: 2}
