"""From a request to a checked plan, without reading a model's weights."""
