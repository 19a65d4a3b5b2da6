# A model that was run elsewhere: all that you have is a table of its answers.
# Run it with: kedro run --env example_csv
study:
  imports:
    - path: data/01_raw/predictions.csv
      model: triage_model
      task: effusion
      columns: {case_id: Accession, patient_id: MRN, label: Reference, answer: Prediction}
      scale: 100             # the column Confidence runs from 0 to 100
      unanswered: [unsure]   # counted as no answer, and not as a wrong one
      positive: "yes"
      groups: [sex, age]
      cuts: {age: [65]}
      prevalence: 0.12       # of positives, where the model would be used
