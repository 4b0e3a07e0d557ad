site_name: segeval
use_directory_urls: false  # so that the pages open from a folder, without a server
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network
extra_css: [tables.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # the options are added to the docstrings when segeval.api is imported
            docstring_style: numpy
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_signature: false
            show_source: false
            filters: ["!^_", "!^exit_status$", "!^records$"]  # inspection would describe their types, not them
nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/nnunet.md
      - guides/pytorch.md
      - guides/challenge.md
      - guides/radiotherapy.md
      - guides/lesions.md
      - guides/cluster.md
  - reference/glossary.md
  - reference/errors.md
  - "Reference: inputs":
      - reference/pairing.md
      - reference/bids.md
      - reference/nnunet.md
      - reference/formats.md
      - reference/dicom.md
      - reference/labels.md
      - reference/values.md
      - reference/geometry.md
  - "Reference: scores":
      - reference/metrics.md
      - reference/postprocessing.md
      - reference/protocols.md
      - reference/why-numbers-differ.md
      - reference/radiotherapy.md
      - reference/contours.md
      - reference/changes.md
      - reference/regions.md
  - "Reference: results":
      - reference/results.md
      - reference/statistics.md
      - reference/compare.md
      - reference/leaderboard.md
      - reference/report.md
      - reference/viewer.md
  - "Reference: other commands":
      - reference/raters.md
      - reference/edits.md
      - reference/volumes.md
      - reference/phantom.md
  - "Reference: running":
      - reference/config.md
      - reference/cluster.md
      - reference/python.md
      - reference/training.md
      - reference/api.md
      - reference/performance.md
      - reference/architecture.md
