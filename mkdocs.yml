site_name: torch_align
strict: true
use_directory_urls: false  # So that the site opens from disk.
watch: [README.md, torch_align]
hooks: [scripts/build_site.py]
theme:
  name: readthedocs
  highlightjs: false  # It would come from the network.
  navigation_depth: 2
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [scripts/build_site.py:FenceExamples]
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
