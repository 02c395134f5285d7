"""Just enough C++ parsing to tell host code from device code, and to read kernel signatures."""
