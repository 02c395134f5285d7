"""The typed wrapper of `native/`: its stubs, and the tables that go in and come out."""
