# The grid of Xu and Daneshjou (AIES 2026), with this project's prompts. docs/papers.md says what differs.
# Run it with: kedro run --env demographic_calibration
#
# It needs the two data folders, OPENAI_API_KEY, a GPU for the 7B models, and the host below.
study:
  models: [gpt_4o, r1_onevision_7b, qwen2_5_vl_7b]
  tasks: [ddi_malignancy, chexpert_pneumonia, chexpert_effusion]
  allow_hosts: []  # [api.openai.com], if your use agreements for DDI and CheXpert permit it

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
