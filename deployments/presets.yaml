# What each preset in data/presets is for, by `<preset>` or `<command>/<preset>`. It begins its deployment's description.
smoke: Checks in seconds that the flow runs, on tiny generated inputs. Its results are too small to mean anything.
demo: A small run on generated inputs whose report is worth reading. `simyard demo` includes it.
reacher train/quick: Trains a narrower encoder on fewer pairs, which learns both joints in about a minute on two cores.
driving train/features: Trains on situation and option features, without the raster.
driving train/original: The original script's set-up, with one ego and the raster. It needs `data`, with DR_USA_Roundabout_FT.
transit design/mandl: The route limits under which the literature compares networks on Mandl's city. It needs `city`.
transit design/mumford0: The route limits under which the literature compares networks on Mumford0. It needs `city`.
transit design/mumford1: The route limits under which the literature compares networks on Mumford1. It needs `city`.
transit design/mumford2: The route limits under which the literature compares networks on Mumford2. It needs `city`.
transit design/mumford3: The route limits under which the literature compares networks on Mumford3. It needs `city`.
transit train/quick: A short training on 240 generated cities, to try settings on a CPU.
transit train/shipped: The settings that trained the policy that simyard ships.
throughput run/mjlab: The three tasks that mjlab's own benchmark measures. It needs an interpreter that has mjlab.
