# The replication in Xu and Daneshjou (AIES 2026), on the same CheXpert cases as demographic_calibration.
# Run it with: kedro run --env demographic_calibration_llama
#
# It needs the data folder, a GPU, and access to the gated weights on Hugging Face.
study:
  models: [llama_3_2_11b_vision]
  tasks: [chexpert_pneumonia, chexpert_effusion]

tasks:
  chexpert_pneumonia: &chexpert
    source:
      path: data/01_raw/chexpert  # your folder with train.csv, valid.csv and the images
      one_per_patient: true
    subset: 656
  chexpert_effusion: *chexpert
