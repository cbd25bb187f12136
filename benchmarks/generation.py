"""Times training and scoring on instructions, beside `transformers.Trainer` and batched `generate`.

Both sides get the same model, rows and batch size. The clock counts the processor's time on one thread, so
other work on the machine moves it little.

    python benchmarks/generation.py [--data-dir DIR] [--model NAME] [TASK...]
"""

import io
import tempfile
import time
from contextlib import redirect_stdout
from typing import Annotated

import torch
import transformers
import typer
from measuring import load, train_task

from clbench.config.request import Request

SHORT_TASKS = ["task363", "task875", "task1687", "task1510"]
SETTINGS = {"lr": 1e-4, "train_size": 32, "eval_size": 16, "max_length": 256, "micro_batch_size": 16}


def timed(function, *arguments):
    start = time.process_time()
    value = function(*arguments)
    return time.process_time() - start, value


def train_with_trainer(model, tokenizer, examples, settings) -> None:
    rows = [
        {"input_ids": [*row.context, *row.tokens], "labels": [-100] * len(row.context) + list(row.tokens)}
        for row in examples
    ]
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        arguments = transformers.TrainingArguments(
            folder,
            use_cpu=True,
            disable_tqdm=True,
            save_strategy="no",
            num_train_epochs=1,
            per_device_train_batch_size=settings.batch_size,
            learning_rate=settings.lr,
            train_sampling_strategy="group_by_length",
        )
        transformers.Trainer(model, arguments, transformers.DataCollatorForSeq2Seq(tokenizer), rows).train()


def generate(model, tokenizer, examples, settings) -> list[str]:
    answers = []
    for start in range(0, len(examples), settings.micro_batch_size):
        prompts = [list(row.context) for row in examples[start : start + settings.micro_batch_size]]
        batch = tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
        written = model.generate(**batch, do_sample=False, max_new_tokens=settings.max_new_tokens)
        answers += tokenizer.batch_decode(written[:, batch.input_ids.shape[1] :], skip_special_tokens=True)
    return [answer.strip() for answer in answers]


def compare(request: Request) -> str:
    learner = load(request)
    kind, (task,) = learner.kind, learner.kind.tasks
    learner.grow(task.info)
    tokenizer = transformers.AutoTokenizer.from_pretrained(request.model)
    plain = transformers.AutoModelForCausalLM.from_pretrained(request.model, dtype=torch.float32)
    own_training, _ = timed(train_task, learner, task)
    training, _ = timed(train_with_trainer, plain, tokenizer, task.train, kind.settings)

    plain.load_state_dict(kind.model.backbone.state_dict())  # So that both must give the same answers.
    with learner.scoring():
        own_scoring, scores = timed(kind.score, learner, [task], lambda _: None)
    scoring, answers = timed(generate, plain.eval(), tokenizer, task.eval, kind.settings)
    same = sum(a == b for a, b in zip(answers, scores[task.info.name].answers, strict=True))
    return (
        f"{task.info.name}: training {training / own_training:.2f} times as fast, "
        f"scoring {scoring / own_scoring:.2f}; {same} of {len(answers)} answers are the same"
    )


def main(
    tasks: Annotated[list[str] | None, typer.Argument(help="Tasks of superni.")] = None,
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    data_dir: list[str] | None = None,
) -> None:
    torch.set_num_threads(1)
    for task in tasks or SHORT_TASKS:
        request = Request(
            ["finetune"], "superni", model=model, tasks=[task], settings=SETTINGS, data_dirs=data_dir or ()
        )
        print(compare(request), flush=True)


if __name__ == "__main__":
    typer.run(main)
