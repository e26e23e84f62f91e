import pytest

from fastnn._common.extras import require


def test_a_missing_module_names_the_install_command():
    with pytest.raises(ImportError, match=r'needs absent\..*pip install "\.\[plot\]"'):
        require("absent.part", "plot")
