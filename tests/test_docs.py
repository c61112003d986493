"""The notebooks and the manual's Python examples run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import generate_reference
import nbclient
import nbformat
import optuna
import pytest

from jaxrl import Diverged

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    # The example of experiments.md has its own test.
    if "```python" in page.read_text("utf-8") and page.name != "experiments.md"
]


NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
SMALL_BUDGET = {
    r'"total_steps=\w+"': '"total_steps=1", "eval.episodes=2"',
    r'"env=hopper"': '"env=hopper", "total_steps=1"',
    r"num_seeds=\d+": "num_seeds=2",
    r"UPDATES = \d+": "UPDATES = 2",
    r"(viz\.play\(\w+\.run_dir)": r"\1, seconds=0.5",
}
pytestmark = pytest.mark.usefixtures("quick_compilation")


def on_a_small_budget(code):
    for pattern, replacement in SMALL_BUDGET.items():
        code = re.sub(pattern, replacement, code)
    return code


def read_examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def install_cell(path):
    return nbformat.read(path, as_version=4).cells[1].source


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebook(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        cell.source = on_a_small_budget(cell.source)
    nbclient.execute(notebook, cwd=tmp_path)
    assert " on cpu" in notebook.cells[1].outputs[-1].text
    for cell in notebook.cells:
        if cell.cell_type == "code" and "jaxrl.viz." in cell.source:
            assert cell.outputs[-1].data.keys() & {"image/png", "text/html"}


def run_install_cell(versions, source="", has_gpu=False, upgrades=()):
    """Runs the cell with a fake pip that installs `upgrades`. Returns its requirements."""
    (cell,), versions, calls = set(map(install_cell, NOTEBOOKS)), dict(versions), []

    def run_pip(arguments, **_):
        calls.append(arguments[arguments.index("-q") + 1 :])
        versions.update(upgrades, jaxrl="0.1.0")
        return SimpleNamespace(returncode=0)

    def list_distributions():
        return [SimpleNamespace(name=name, version=x) for name, x in versions.items()]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("importlib.metadata.distributions", list_distributions)
        patch.setattr("shutil.which", lambda _: has_gpu)
        patch.setattr("subprocess.run", run_pip)
        exec(cell.partition("import jax")[0].replace('SOURCE = ""', f"SOURCE = {source!r}"), {})
    return calls


@pytest.mark.parametrize(
    ("versions", "has_gpu", "expected"),
    [
        ({"jax": "0.11.2"}, True, "jax==0.11.2"),
        ({"jax": "0.7.2", "jax_cuda12_plugin": "0.7.2"}, True, "jax[cuda12]{}"),
        ({"jax": "0.11.1", "jax-cuda13-plugin": "0.11.1"}, True, "jax[cuda13]{}"),
        ({}, False, "jax{}"),
    ],
)
def test_the_install_cell_keeps_a_supported_jax_or_else_matches_the_gpu(
    versions, has_gpu, expected, monkeypatch
):
    monkeypatch.chdir(ROOT / "notebooks")
    (supported,) = re.findall(r'"jax([>=].*)"', (ROOT / "pyproject.toml").read_text("utf-8"))
    warp = ["mujoco-mjx[warp]"] if has_gpu else []
    assert run_install_cell(versions, has_gpu=has_gpu) == [
        [*warp, "..", expected.format(supported)]
    ]


def test_the_install_cell_takes_a_git_url_or_an_uploaded_wheel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RuntimeError, match="git URL, or upload its wheel"):
        run_install_cell({})
    for prefix in ("", "git+"):
        ((source, _),) = run_install_cell({}, f"{prefix}https://example.org/jaxrl")
        assert source == "git+https://example.org/jaxrl"
    Path("jaxrl-0.1.0-py3-none-any.whl").touch()
    assert run_install_cell({})[0][0] == "jaxrl-0.1.0-py3-none-any.whl"


def test_the_install_cell_asks_for_a_restart_once():
    with pytest.raises(RuntimeError, match=r"replaced protobuf\. Restart"):
        run_install_cell({"jax": "0.11.2", "protobuf": "5"}, "..", upgrades={"protobuf": "6"})
    assert run_install_cell({"jax": "0.11.2", "protobuf": "6", "jaxrl": "0.1.0"}) == []


def test_the_benchmark_notebook_clones_a_git_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("origin/scripts").mkdir(parents=True)
    Path("origin/scripts/benchmark_gpu.py").touch()
    git = "git", "-C", "origin", "-c", "user.name=test", "-c", "user.email=test@example.org"
    for arguments in ("init -q", "add .", "commit -qm first", "tag v1"):
        subprocess.run([*git, *arguments.split()], check=True)
    sources = iter([f"git+file://{tmp_path}/origin@v1", "jaxrl.whl"])
    namespace = {"Path": Path, "subprocess": subprocess, "find_source": lambda: next(sources)}
    exec(nbformat.read(NOTEBOOKS[5], 4).cells[3].source.partition("if jax.")[0], namespace)
    assert namespace["get_checkout"]() == tmp_path.resolve() / "jaxrl-checkout"
    with pytest.raises(RuntimeError, match="git URL or a checkout"):
        namespace["get_checkout"]()


@pytest.mark.parametrize(("name", "least"), [("ppo_loop.py", 450), ("maddpg_loop.py", -1000)])
@pytest.mark.slow
def test_a_short_custom_loop_runs_on_two_devices(name, least):
    code = (ROOT / "examples" / name).read_text("utf-8")
    assert len(code.splitlines()) < 40
    words = [sys.executable, "-c", code.replace("4000", "100")]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    printed = subprocess.run(words, env=environment, capture_output=True, check=True).stdout
    assert float(printed.split()[0]) > least


def test_the_reference_pages_are_up_to_date():
    for path, expected in generate_reference.generate_pages().items():
        assert path.read_text("utf-8") == expected, "Run python scripts/generate_reference.py"


def test_every_link_leads_to_a_file_and_a_heading():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow_cases("^robots.md")
def test_examples(page, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", on_a_small_budget(read_examples(page))],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_the_optuna_recipe_completes_and_prunes_trials(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    budget = (
        "total_steps=24 num_envs=2 devices=1 eval.episodes=2 log.tensorboard=false "
        "algo.rollout_steps=4 algo.epochs=1 algo.minibatches=1 algo.network.hidden_sizes=[2]"
    )
    code = re.sub(
        r'"total_steps=\w+"', f"*{budget.split()}", read_examples(ROOT / "docs/experiments.md")
    )
    namespace = {}
    exec(re.sub(r"n_trials=\d+", "n_trials=1", code), namespace)
    study, objective = namespace["study"], namespace["objective"]
    (completed,) = study.trials
    assert list(completed.intermediate_values) == [8, 16, 24]
    assert completed.value == completed.intermediate_values[24]

    # No trial can reach the median of these.
    superior = optuna.trial.create_trial(value=1e9, intermediate_values={8: 1e9})
    study.add_trials([superior] * 5)
    study.optimize(objective, n_trials=1)
    assert study.trials[-1].state == optuna.trial.TrialState.PRUNED
    assert list(study.trials[-1].intermediate_values) == [8]
    assert len(list(tmp_path.rglob("summary.json"))) == 1

    monkeypatch.setattr("jaxrl.fit", Mock(side_effect=Diverged))
    study.optimize(objective, n_trials=1)
    assert study.trials[-1].state == optuna.trial.TrialState.PRUNED
