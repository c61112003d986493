"""Metrics, logs, dashboards, summaries, learning curves and tables of scores."""
