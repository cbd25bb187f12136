"""What a strategy's author sees: the base class, its `ctx`, and how several combine."""
