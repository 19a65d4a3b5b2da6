# Tumour on slices of UPenn-GBM and IXI. Run it with: kedro run --env brain
#
# UPenn-GBM is in The Cancer Imaging Archive (doi:10.7937/TCIA.709X-DN49) under CC BY 4.0: cite Bakas et al.,
# Scientific Data 2022. IXI is at https://brain-development.org/ixi-dataset under CC BY-SA 3.0.
# The two differ in scanner, field of view and preprocessing, so a model can tell them apart without seeing a tumour.
study:
  models: [smolvlm_256m]
  tasks: [upenn_gbm_tumour]

tasks:
  upenn_gbm_tumour:
    source:
      populations:  # on a CPU, add `patients: 10` to each
        glioma: {path: data/01_raw/upenn-gbm}  # your folder with images_structural and images_segm
        healthy: {path: data/01_raw/ixi}
    prevalence: null  # the share of positive slices where the model would be used. A policy needs it
