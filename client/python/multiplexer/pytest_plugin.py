"""The fixture `mx_cluster`, which pytest finds by itself wherever the package is installed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from multiplexer.testing import Cluster


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("mx_rules", "the rules file of the mx_cluster fixture, from the root directory")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "mx_cluster(count, rules, ...): the arguments of the mx_cluster fixture")


@pytest.fixture
def mx_cluster(request: pytest.FixtureRequest) -> Iterator["Cluster"]:
    """A running Cluster. The marker `mx_cluster` gives its arguments, and the setting `mx_rules` its default rules."""
    from multiplexer.testing import Cluster  # here, so that other test runs do not load the SDK

    marker = request.node.get_closest_marker("mx_cluster")
    arguments, keywords = (marker.args, dict(marker.kwargs)) if marker else ((), {})
    if len(arguments) < 2 and "rules" not in keywords:
        if not request.config.getini("mx_rules"):
            pytest.fail("mx_cluster needs rules: set mx_rules, or mark the test with mx_cluster(rules=...)", False)
        keywords["rules"] = request.config.rootpath / request.config.getini("mx_rules")
    with Cluster(*arguments, **keywords) as cluster:
        yield cluster
