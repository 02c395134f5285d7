"""From a simulation's counts to a report: metrics, headline figures and findings."""

from drywarp.analyze.build import build_report

__all__ = ["build_report"]
