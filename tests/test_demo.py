import pytest

from tests.helpers import python
from trajmetrics.cli import main


def test_two_processes_print_the_figures_of_one(capsys, tmp_path):
    main(["demo"])
    table = capsys.readouterr().out
    assert "3.0 s" in table
    single, sampled = (float(line.split()[-1]) for line in table.splitlines() if line.startswith("min_fde"))
    assert 0 < sampled < single
    assert python("-m", "trajmetrics", "demo", "--processes", "2", cwd=tmp_path).stdout.endswith(table)


def test_a_bad_option_gives_one_line(capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["demo", "--processes", "0"])
    assert capsys.readouterr().err == "trajmetrics: error: --processes takes integers of at least 1, got 0.\n"
