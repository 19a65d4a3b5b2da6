study:
  models: [planted]
  tasks: [effusion]
  primary_signal: dualread
protocol: {samples: 3, temperatures: [1.0]}
resampling: {draws: 200}
models:
  planted: {backend: transformers, model: ./weights, device: cpu}
tasks:
  effusion:
    source: {format: table, path: labels.csv, images: images, training: {split: train}}
    question: Is there a pleural effusion?
    paraphrases: [Is an effusion present?]
    options: {"yes": "Yes", "no": "No"}
    positive: "yes"
    prevalence: 0.5
    groups: [sex]
deferral:
  budgets: [0.25]
  policy: {budget: 0.25, missed: 0.25}
triage:
  images: new
