"""Data-flow analysis of micro-ops, which lets timing skip the values that no path depends on."""
