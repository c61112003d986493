"""Uses a policy: loading, evaluation, recording and videos."""
