"""Generation: instructions and chats."""

from clbench.kinds.generation.kind import Generation

KIND = Generation
