# Your own model, beside those of Xu and Daneshjou (AIES 2026), on the cases of conf/demographic_calibration.
# Run it with: kedro run --env example_paper
#
# It needs the extra `local`, the two data folders, OPENAI_API_KEY, a GPU for the 7B models, and the host below.
study:
  models: [gpt_4o, r1_onevision_7b, qwen2_5_vl_7b, my_model]
  tasks: [ddi_malignancy, chexpert_pneumonia, chexpert_effusion]
  allow_hosts: []  # [api.openai.com], if your use agreements for DDI and CheXpert permit it

models:
  my_model:
    backend: transformers
    model: data/06_models/my-model  # your checkpoint's folder, or its name on Hugging Face

tasks:
  ddi_malignancy:
    source:
      path: data/01_raw/ddi  # your folder with ddi_metadata.csv and the 656 images
  chexpert_pneumonia: &chexpert
    source:
      path: data/01_raw/chexpert  # your folder with train.csv, valid.csv and the images
      one_per_patient: true
    subset: 656
  chexpert_effusion: *chexpert
