"""The river guide's code prints what the guide says."""

import pytest


@pytest.mark.newest
def test_each_step_prints_what_is_shown(guide, capsys):
    variables = {}
    for code in guide.blocks("python"):
        exec(code, variables)
        if printed := capsys.readouterr().out:
            guide.shows(printed)
