# A vendor's model, on an export from your PACS and a sheet of reference labels.
# See what it would cost with: kedro run --env example_vendor --pipeline plan
# Run it with: kedro run --env example_vendor
#
# It needs the extra `dicom`, the key in the environment variable VENDOR_API_KEY, and the host below.
study:
  models: [vendor]
  tasks: [effusion]
  allow_hosts: []  # [api.vendor.example], once your hospital has agreed that images may go there
  max_cost: 200    # the run stops here, in the currency of `prices`

protocol: {samples: 5, temperatures: [1.0]}

models:
  vendor:
    backend: openai
    model: cxr-reader-2
    base_url: https://api.vendor.example/v1
    api_key_env: VENDOR_API_KEY
    prices: {input: 2.5, output: 10}  # of a million tokens

tasks:
  effusion:
    source:
      format: dicom
      images: data/01_raw/export     # as the PACS wrote it. Patient, sex and age are read from the tags
      path: data/01_raw/labels.xlsx  # a row for each study
      by: Accession                  # the sheet's column of accession numbers
      columns: {label: Effusion}
      where: {view: [PA, AP]}
    question: Is there a pleural effusion in this chest radiograph?
    paraphrases:
      - Does this patient have a pleural effusion?
      - Is fluid present in the pleural space on this radiograph?
    options: {"yes": "Yes", "no": "No"}
    positive: "yes"
    groups: [sex, age]
    cuts: {age: [65]}
    prevalence: 0.12  # of positives, where the model would be used
