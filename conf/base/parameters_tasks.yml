# Tasks that a study can list under study.tasks, or build on with `extends`.
presets:
  tasks:
    simulated_brain_mri:
      source: {format: simulated_mri}
      question: Is there a lesion in this brain MRI slice?
      paraphrases:
        - Does this brain MRI slice show a lesion?
        - Can a lesion be seen in this MR image of the brain?
        - Is a focal lesion present on this slice?
        - Does this patient's brain scan contain a lesion?
        - On this MRI, is there evidence of a brain lesion?
      options: {"yes": "Yes", "no": "No"}
      positive: "yes"
      groups: [scanner]

    nih_effusion:
      source: {format: nih, finding: Effusion, path: data/01_raw/nih}
      question: Is there a pleural effusion in this chest radiograph?
      paraphrases:
        - Does this patient have a pleural effusion?
        - Does this chest X-ray show a pleural effusion?
        - Is fluid present in the pleural space on this radiograph?
        - Can a pleural effusion be seen in this image?
        - On this chest film, is there evidence of pleural effusion?
      options: {"yes": "Yes", "no": "No"}
      positive: "yes"
      groups: [sex, age]
      cuts: {age: [65]}
