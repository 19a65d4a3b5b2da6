# Skin cancer on PAD-UFES-20, by Fitzpatrick type and sex. Run it with: kedro run --env skin
#
# The data is at https://data.mendeley.com/datasets/zr7vgbcyr2/1 under CC BY 4.0.
# Cite Pacheco et al., Data in Brief 2020. It has almost no dark skin, so supports no claim about it.
study:
  models: [smolvlm_256m, smolvlm_500m]
  tasks: [pad_ufes_malignancy]

tasks:
  pad_ufes_malignancy:
    source:
      path: data/01_raw/pad-ufes-20  # your folder with metadata.csv and the images
    subset: null  # all 2,298 images. On a CPU, try 200 first
