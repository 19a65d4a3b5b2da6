# Models that a study can list under study.models, or build on with `extends`.
presets:
  models:
    smolvlm_256m:
      backend: transformers
      model: HuggingFaceTB/SmolVLM-256M-Instruct
      image_options: {do_image_splitting: false}  # one tile in place of 17
    smolvlm_500m:
      extends: smolvlm_256m
      model: HuggingFaceTB/SmolVLM-500M-Instruct
