"""Trains a policy.

usage: python -m jaxrl.train [algo=NAME] [env=NAME] [SETTING=VALUE ...]
       python -m jaxrl.train resume=DIR [total_steps=N]

A list of values, as in algo.lr=1e-3,3e-3 or algo=ppo,a2c, is a sweep over them.
Add --help to any of these to see the values that it would use on a CPU.
"""

from jaxrl.runner import cli
from jaxrl.runner.configuration import composition
from jaxrl.runner.training import fitting

if __name__ == "__main__":
    cli.run(
        lambda overrides: fitting.fit(*overrides),
        lambda overrides: composition.format_help(__doc__, overrides),
    )
