"""Short questions that rules can score, which show whether a chat model still answers as it did."""
