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
    gpt_4o:
      backend: openai
      model: gpt-4o
    qwen2_5_vl_7b:
      backend: transformers
      model: Qwen/Qwen2.5-VL-7B-Instruct
    r1_onevision_7b:
      backend: transformers
      model: Fancy-MLLM/R1-Onevision-7B
      max_tokens: 2048  # it reasons before it answers
      batch_size: 1  # each of an image's replies has a long trace of its own
    llama_3_2_11b_vision:  # gated: accept its licence on Hugging Face, then run `hf auth login`
      backend: transformers
      model: meta-llama/Llama-3.2-11B-Vision-Instruct
      max_tokens: 128
