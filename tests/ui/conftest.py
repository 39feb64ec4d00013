from tests.support.window import ui  # noqa: F401
