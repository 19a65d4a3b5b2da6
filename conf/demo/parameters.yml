# The study that `kedro run` does by default: a real model on simulated patients.
study:
  models: [smolvlm_256m]
  tasks: [simulated_brain_mri]
