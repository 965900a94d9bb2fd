# Jupyter Book settings. Build with `tokenbook book`.
title: Tokenbook
author: the Tokenbook authors
copyright: "2026"

# Sphinx reads all that it finds, a user's own virtual environment included.
# `include_patterns`, below, names the only folders that it may look in.
exclude_patterns: [".*", ".*/**", "**/.ipynb_checkpoints", _build, lib, tests, work, runs, node_modules]

execute:
  execute_notebooks: "off"  # the outputs come from book/results/

parse:
  myst_enable_extensions: [dollarmath]

html:
  home_page_in_navbar: true
  favicon: book/_static/icon.svg

# The theme would open the notebooks as they are here. Our extension offers copies that install.
launch_buttons:
  binderhub_url: ""
  colab_url: ""

sphinx:
  recursive_update: true
  config:
    # Listed in full, to leave out Jupyter Book's Thebe, whose script raises an error on each page.
    extensions:
      - jupyter_book
      - myst_nb
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_external_toc
      - sphinx-mathjax-offline
      - tokenbook.course.publishing.extension
      - tokenbook.course.publishing.notebook_pages
      - tokenbook.course.publishing.exercise_pages
      - tokenbook.course.publishing.kernel_pages
      - tokenbook.course.publishing.home_page
      - tokenbook.course.publishing.search
      - tokenbook.course.publishing.phones
      - tokenbook.course.publishing.setup_page
      - tokenbook.course.publishing.api_page
    include_patterns: ["book/**", "chapters/*.ipynb", "exercises/**.ipynb"]
    html_static_path: [book/_static]
    html_css_files: [tokenbook.css, editor.css]
    html_js_files: [figures.js]
    html_context:
      default_mode: auto  # unset, the theme logs an error on each first visit
    html_copy_source: false
    html_theme_options:
      use_download_button: false
      navbar_persistent: []  # or the search bar appears twice
    myst_heading_anchors: 3
    nb_merge_streams: true
    napoleon_use_ivar: true
    add_module_names: false
    toc_object_entries_show_parents: hide
    autodoc_member_order: bysource
    autodoc_typehints: none
    autodoc_preserve_defaults: true
    default_role: literal
