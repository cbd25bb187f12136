"""Keeps the side effects of scoring away from the training around it."""

import io
import logging
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import numpy as np
import torch

from clbench.config.errors import UserError, first_line

SEED = 1234  # This is lm-eval's own seed, so few-shot examples are those of its command line.


@contextmanager
def same_random_state() -> Iterator[None]:
    """Puts the global random generators back as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def isolated(failure: str) -> Iterator[None]:
    """Seeds and silences lm-eval. Any error of its own becomes a `UserError` that opens with `failure`."""
    disabled_level = logging.root.manager.disable
    try:
        logging.disable(logging.WARNING)
        with (
            same_random_state(),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            random.seed(SEED)
            np.random.seed(SEED)
            torch.default_generator.manual_seed(SEED)
            if torch.cuda.is_initialized():
                torch.cuda.manual_seed(SEED)
            yield
    except (UserError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # lm-eval's tasks have code of their own, which can raise anything.
        raise UserError(f"{failure}: {type(error).__name__}: {first_line(error)}") from error
    finally:
        logging.disable(disabled_level)
