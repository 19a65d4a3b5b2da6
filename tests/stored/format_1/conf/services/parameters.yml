study:
  models: [server, function]
  tasks: [effusion]
protocol: {samples: 3}
models:
  server: {backend: openai, model: planted, base_url: "http://127.0.0.1:8000/v1"}
  function: {backend: python, function: "vendor.py:ask", host: localhost}
tasks:
  effusion:
    source: {format: table, path: labels.csv, images: images}
    question: Is there a pleural effusion?
    options: {"yes": "Yes", "no": "No"}
    shuffle_options: true
    subset: {cases: [100.png, 101.png]}
