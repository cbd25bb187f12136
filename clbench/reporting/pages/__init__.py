"""Pages as sequences of blocks, which the app, `clbench report` and the static export each render."""
