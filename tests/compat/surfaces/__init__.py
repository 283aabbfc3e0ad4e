"""What users write programs against. Each function takes a lab, and gives {subject: [facts]}."""

from tests.compat.surfaces import (
    commands,
    http,
    library,
    outputs,
    plugin,
    python,
    settings,
    variables,
)

SURFACES = {
    "commands": commands.describe,
    "json": outputs.describe,
    "metrics": http.describe_metrics,
    "pytest": plugin.describe,
    "python": python.describe,
    "routes": http.describe_routes,
    "sim-settings": settings.describe,
    "symbols": library.describe,
    "variables": variables.describe,
}
