import pytest

import flexhall


@pytest.mark.parametrize("name", flexhall.__all__)
def test_lazy_export_resolves(name):
    assert getattr(flexhall, name).__name__ == name
