import numpy as np
import pytest
from PIL import Image
from scipy import stats

import jaxrl
from jaxrl import UserError
from jaxrl.plot import plot
from jaxrl.runner.configuration import composition
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.viz.curves import Curve, summarize

STEPS = np.array([100, 200, 300])


def write_run(directory, overrides, returns, **more):
    run = RunDirectory(directory)
    run.truncate_to_step(composition.compose(composition.parse(overrides.split()), "cpu"), 0)
    for step, value in zip(STEPS.tolist(), returns, strict=False):
        run.append_metrics({"step": step, "seconds": step / 50, "return_mean": value, **more})


def get_lines(chart):
    return {
        axes.get_title(): [line.get_xydata().tolist() for line in axes.lines] for axes in chart.axes
    }


def get_legend_labels(chart):
    return [text.get_text() for text in chart.legends[0].get_texts()]


def test_the_band_is_scipys_trimmed_mean_and_bootstrap():
    scores = np.random.default_rng(0).lognormal(size=(22, 3))
    band = summarize([Curve(STEPS, row) for row in scores])
    np.testing.assert_allclose(band.middle, stats.trim_mean(scores, 0.25))
    interval = stats.bootstrap(
        [scores],
        lambda x, axis: stats.trim_mean(x, 0.25, axis),
        method="percentile",
        random_state=0,
    ).confidence_interval
    np.testing.assert_allclose([band.low, band.high], interval, rtol=0.05)


def test_a_band_spans_the_common_range_and_includes_diverged_runs():
    long, short = Curve(STEPS, np.array([0, 10, 20])), Curve(np.array([150, 250]), np.zeros(2))
    np.testing.assert_array_equal(summarize([long, short])[:2], [[150, 200, 250], [2.5, 5, 7.5]])
    assert summarize([long, short._replace(stopped=True)]).middle[-1] == 10


def test_runs_that_differ_only_in_seed_share_a_band(tmp_path):
    write_run(tmp_path / "a", "env=cartpole seed=1", [1, None, 3])
    write_run(tmp_path / "b", "env=cartpole seed=2 devices=1", [3, 5, None])
    write_run(tmp_path / "c", "env=cartpole algo.clip=0.1", [7])
    write_run(tmp_path / "d" / "deep", "env=cartpole algo=a2c", [8])
    write_run(tmp_path / "e", "env=predator_prey algo=a2c", [0], return_mean_prey=-4)
    chart = jaxrl.viz.plot(tmp_path, tmp_path / "a", x="seconds")
    assert get_lines(chart) == {
        "cartpole": [[[2, 2], [4, 3.5], [6, 4]], [[2, 7]], [[2, 8]]],
        "predator_prey": [[[2, -4]]],
    }
    assert get_legend_labels(chart) == [
        "ppo, clip=0.15 (2 seeds)", "ppo, clip=0.1 (1 seed)", "a2c (1 seed)", "a2c, prey (1 seed)"
    ]  # fmt: skip


def test_duplicate_seeds_custom_objects_and_failures_are_not_grouped_as_seeds(tmp_path):
    for name, overrides in {
        "a": "",
        "b": "",
        "c": "algo=a2c loss=own",
        "d": "algo=a2c loss=own seed=1",
    }.items():
        write_run(tmp_path / name, overrides, [1])
    write_run(tmp_path / "e", "algo=a3c num_seeds=2", [])
    write_run(tmp_path / "e" / "members" / "0", "algo=a3c", [])
    RunDirectory(tmp_path / "e").get_member(0).mark_diverged("")
    assert get_legend_labels(jaxrl.viz.plot(tmp_path)) == [
        "ppo, a",
        "ppo, b",
        "a2c, c",
        "a2c, d",
        "a3c, 1 diverged",
    ]


def test_the_command_escapes_labels_and_never_overwrites(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "lr=1", r"init_from=$\frac$", [1, 2])
    write_run(tmp_path / "lr=2", "", [1, 2])
    for _ in range(2):
        plot(["lr=1", "lr=2"])
    assert capsys.readouterr().out.split() == ["curves.png", "curves-2.png"]
    assert Image.open("curves.png").width > 900
    for arguments, message in {
        "lr=1 file=curves.png": "exists",
        "lr=1 file=x.txt": "must end in .png or .pdf",
        "lr=1 metric=retrun_mean": "Did you mean 'return_mean'",
        "lr=1 metric=eval_return_mean": "No line",
        "lr=1 metric=[return_mean,secnds]": "Did you mean 'seconds'",
        "lr=1 smoothing=1": "at most 0.999",
        "nowhere": "not a run directory",
        "x=seconds": "Name a run directory",
    }.items():
        with pytest.raises(UserError, match=message):
            plot(arguments.split())


def test_labels_name_directories_and_keep_different_settings_apart(tmp_path):
    write_run(tmp_path / "a" / "0", "", [1])
    write_run(tmp_path / "a" / "1", "algo=a2c", [2])
    write_run(tmp_path / "b", "", [3])
    chart = jaxrl.viz.plot(tmp_path / "a", tmp_path / "b", labels=["old", "_new, "])
    assert get_legend_labels(chart) == ["old, algo=ppo", "old, algo=a2c", "_new, "]


def test_smoothing_is_a_debiased_exponential_moving_average(tmp_path):
    write_run(tmp_path, "", [0, 3, 5.5])
    chart = jaxrl.viz.plot(tmp_path, smoothing=0.5)
    # 3 / (1 + 0.5), and (5.5 + 0.5 * 3) / (1 + 0.5 + 0.25).
    assert get_lines(chart) == {"hopper": [[[100, 0], [200, 2], [300, 4]]]}
    assert "weight 0.5" in chart.legends[0].get_title().get_text()


def test_the_grid_has_a_row_for_each_task_and_a_column_for_each_metric(tmp_path):
    write_run(tmp_path / "a", "env=cartpole", [1], entropy=2)
    write_run(tmp_path / "b", "env=pendulum", [3])
    write_run(tmp_path / "c", "env=hopper", [4])
    chart = jaxrl.viz.plot(
        tmp_path, metric=["return_mean", "entropy"], env=["pendulum", "cartpole"]
    )
    assert chart.axes[0].get_gridspec().get_geometry() == (2, 2)
    assert [
        (axes.get_title(), axes.get_ylabel(), [line.get_ydata()[0] for line in axes.lines])
        for axes in chart.axes
    ] == [
        ("pendulum", "Training return", [3]),
        ("pendulum", "Entropy", []),
        ("cartpole", "Training return", [1]),
        ("cartpole", "Entropy", [2]),
    ]
