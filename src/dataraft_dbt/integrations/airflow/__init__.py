"""An Airflow provider: publish a build, wait for a release, or run a whole schedule."""

import lazy_loader

# Airflow imports this module while it is itself still loading, so the names must wait.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def get_provider_info() -> dict[str, str]:
    return {
        "package-name": "dataraft-dbt",
        "name": "dataraft",
        "description": "Publish dbt builds as immutable, checked releases.",
    }
