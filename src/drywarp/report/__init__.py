"""From a simulation's counts to a report: its schema, metrics, headline figures and findings."""
