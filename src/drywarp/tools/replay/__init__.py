"""Predicts a launch from an Nsight Compute report, and scores the prediction."""
