"""The progress line."""

import logging

import pytest

from jaxrl.runner.reporting import console


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.012345, "0.0123"),
        (-45.67, "-45.7"),
        (3012.4, "3,012"),
        (999.9, "1,000"),
        (-0.0, "0"),
        (2.5e9, "2.5e+09"),
        (None, "-"),
    ],
)
def test_a_return_has_at_least_three_significant_digits(value, expected):
    assert console.format_return(value) == expected


def test_the_line_has_the_episode_length_and_the_evaluation_return():
    metrics = {"return_mean": 3012.4, "length_mean": 874.2, "eval_return_mean": 0.012345}
    assert console.format_progress(1_260_000, metrics, 412_345, 4.2, 94) == (
        "step 1,260,000  return 3,012  length 874  eval 0.0123  412k steps/s  0:00:05 left"
    )


def test_the_widest_values_fit_in_100_columns(caplog):
    metrics = {"return_mean": -9_999_999, "length_mean": 2e9, "eval_return_mean": -1.234e-12}
    with caplog.at_level(logging.INFO, "jaxrl"):
        console.ProgressReport(0, 10**12, 4096).show(10**12, metrics)
    (line,) = caplog.messages
    assert len(line) <= 100
    assert "return -9,999,999  length 2e+09  eval -1.23e-12" in line
