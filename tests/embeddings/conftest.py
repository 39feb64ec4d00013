from tests.support.hub import hub
from tests.support.models import models
from tests.support.voyage import voyage

__all__ = ["hub", "models", "voyage"]
