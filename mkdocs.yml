site_name: adinterface
site_description: Differentiate one function with JAX, PyTorch, autograd, or a native engine on NumPy and CuPy.
strict: true
use_directory_urls: false # The built site can be read from disk.
exclude_docs: |
  *.py
  _tools/
hooks: [docs/_tools/inclusions.py]
watch: [README.md, examples]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Nothing is fetched from the network.
  palette: { primary: teal, accent: deep orange }
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

extra_css: [style.css]

markdown_extensions:
  - admonition
  - attr_list
  - tables
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., testsuite]
          options:
            extensions: [docs/_tools/doctests.py]
            docstring_section_style: list
            filters: ["!^_"]
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false

nav:
  - Home: index.md
  - Start:
      - Getting started: getting-started.md
      - Choosing a backend: backends.md
      - Examples: examples.md
  - Use:
      - Operators: operators.md
      - Structures and ties: structures.md
      - Writing f: code.md
      - Derivatives at the edges: edges.md
      - Preparation: preparation.md
      - Loops and branches: control-flow.md
      - Sparse derivatives: sparsity.md
      - Sparse matrices: sparse-matrices.md
      - SciPy and other packages: scipy.md
      - Solvers: solvers.md
      - Training: training.md
      - Mixing and custom rules: mixing.md
      - Inside PyTorch and JAX: frameworks.md
      - On a GPU: gpu.md
      - Exporting to C: export.md
      - Limits and errors: limits.md
  - Extend:
      - Writing a backend: writing-a-backend.md
      - The conformance suite: conformance.md
      - Architecture: architecture.md
      - Contributing: contributing.md
  - Reference:
      - Platforms: reference/platforms.md
      - NumPy functions: reference/functions.md
      - SciPy functions: reference/scipy-functions.md
      - Layers and linear algebra: reference/ops.md
      - The layer library: reference/layers.md
      - Coming from elsewhere: reference/coming-from.md
      - Under JAX's and PyTorch's transforms: reference/transforms.md
      - What a prepared operator guards: reference/guards.md
      - Routes that are checked: reference/routes.md
      - Data of many lengths: reference/sizes.md
      - What a solver refuses: reference/solver-errors.md
      - Exported C: reference/export.md
      - Performance: reference/performance.md
      - Fusion: reference/fusion.md
      - What each backend passes: reference/support.md
      - The suite's checks: reference/checks.md
      - Primitives: reference/primitives.md
  - API reference:
      - adinterface: api/adinterface.md
      - adinterface.tree: api/tree.md
      - adinterface.numpy: api/numpy.md
      - adinterface.ops: api/ops.md
      - adinterface.training: api/training.md
      - adinterface.extend: api/extend.md
      - adinterface_testsuite: api/testsuite.md
      - adinterface_testsuite.layers: api/layers.md
