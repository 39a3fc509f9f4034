# The API reference. `make docs` builds it into build/reference.
site_name: tune-constraints API
docs_dir: docs/reference
site_dir: build/reference
exclude_docs: |
  *.py
  __pycache__/
use_directory_urls: false # The pages open from disk, with no server.
strict: true
theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another site.
hooks: [docs/reference/pages.py]
plugins:
  - autorefs:
      resolve_closest: true # The top-level package repeats some names.
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false # Read the source, and import nothing.
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
