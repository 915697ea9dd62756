from tests.tools.workspace.undo.fixtures import feed, repository, steady_timing, tools  # noqa: F401
