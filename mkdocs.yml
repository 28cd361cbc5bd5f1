site_name: tfrs-logq
strict: true
theme: readthedocs
markdown_extensions: [tables, fenced_code]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start:
      - Install, and terms: index.md
      - shop.md
      - command.md
      - first-model.md
      - from-tfrs.md
      - own-model.md
  - Guides:
      - data.md
      - sequences.md
      - new-items.md
      - negatives.md
      - evaluation.md
      - retraining.md
      - serving.md
      - scale.md
      - troubleshooting.md
  - Background:
      - losses.md
      - results.md
      - next-item-results.md
  - reference.md
  - architecture.md
