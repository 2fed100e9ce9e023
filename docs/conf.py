"""Settings for Sphinx. `make docs` builds from the repository's root, so links work as on disk."""

import re

import sketchla

project = "sketchla"
release = sketchla.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
# These keep Sphinx from walking through virtual environments and its own output.
exclude_patterns = [".*", "build"]

html_theme = "furo"
html_title = project
html_show_copyright = False
myst_heading_anchors = 3

default_role = "py:obj"
autodoc_default_options = {
    "members": True,
    # The first four are for sketchla's other layers, and scikit-learn generates the rest.
    "exclude-members": "sketch_rows, transpose_times, require_rows, checked_sketches, "
    "set_fit_request, set_partial_fit_request, set_predict_request, set_score_request, "
    "set_transform_request, set_inverse_transform_request",
}
# scikit-learn's docstrings link into its own site.
autodoc_inherit_docstrings = False
# The docstrings give the types in words.
autodoc_typehints = "none"
napoleon_google_docstring = False
# Listed like parameters, so that the underscore in `coef_` is not read as a link.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"


def add_navigation(app, name, source):
    """Make the README's table of pages the site's menu. A page that it omits fails the build."""
    if name == root_doc:
        table = source[0].partition("\n## Pages\n")[2]
        pages = re.findall(r"\]\(([\w/-]+)\.md\)", table)
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", *pages, "docs/reference", "```\n"])


def setup(app):
    app.connect("source-read", add_navigation)
