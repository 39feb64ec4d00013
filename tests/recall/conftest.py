from tests.support.models import models
from tests.support.voyage import voyage

__all__ = ["models", "voyage"]
