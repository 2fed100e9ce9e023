"""Settings for Sphinx. `make docs` builds from the repository's root, so links work as on disk."""

import dataclasses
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
# Option values such as "auto" must survive copying.
smartquotes = False

default_role = "py:obj"
autodoc_default_options = {
    "members": True,
    # Show inherited methods, but do not repeat those of `Sketch` under each kind.
    "inherited-members": "object, Sketch",
    # These serve sketchla's other layers, not its users.
    "exclude-members": "sketch_rows, transpose_times, require_rows, checked_sketches",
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


def skip_foreign_members(app, what, name, member, skip, options):
    """Leave out what a class inherits from scikit-learn or from Python."""
    home = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return True if not home.startswith("sketchla") else None


def hide_result_constructors(app, what, name, member, options, signature, returns):
    """Users never make a result themselves, and some of its fields are private."""
    return ("", None) if dataclasses.is_dataclass(member) else None


def setup(app):
    app.connect("autodoc-skip-member", skip_foreign_members)
    app.connect("autodoc-process-signature", hide_result_constructors)
    app.connect("source-read", add_navigation)
