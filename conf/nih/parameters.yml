# Pleural effusion on NIH ChestX-ray14, by sex and age. Run it with: kedro run --env nih
#
# The NIH Clinical Center provides the data at https://nihcc.app.box.com/v/ChestXray-NIHCC
# and asks that you cite Wang et al., CVPR 2017.
study:
  models: [smolvlm_256m]
  tasks: [nih_effusion]

tasks:
  nih_effusion:
    source:
      path: data/01_raw/nih  # your folder with Data_Entry_2017*.csv and the images
    subset: 240  # null for every image
