"""Hugging Face's Trainer, with dynamic padding, gradient accumulation, evaluation and saves.

The argument chooses a fault.
"""

import argparse
import gc
import random
import tempfile
import time

import cost
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)


def sentences(count):
    lengths = (min(128, int(random.lognormvariate(3.2, 0.6)) + 3) for _ in range(count))
    return [{"input_ids": torch.randint(1, 500, (n,)), "labels": random.randrange(2)} for n in lengths]


def pad(samples):
    tokens = pad_sequence([sample["input_ids"] for sample in samples], batch_first=True)
    labels = torch.tensor([sample["labels"] for sample in samples])
    return {"input_ids": tokens, "attention_mask": (tokens != 0).long(), "labels": labels}


def compute_metrics(evaluation):
    return {"accuracy": (evaluation.predictions.argmax(-1) == evaluation.label_ids).mean()}


class SlowTracker(TrainerCallback):
    def on_log(self, args, state, control, logs=None, **kwargs):
        if "loss" in logs:
            with cost.measure():
                time.sleep(0.3)  # The tracking server is slow to answer.


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fault", choices=["healthy", "blocking-callback"])
fault = parser.parse_args().fault

set_seed(0)
torch.set_num_threads(1)
config = BertConfig(
    vocab_size=500,
    hidden_size=64,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=256,
    max_position_embeddings=128,
)
with tempfile.TemporaryDirectory() as folder:
    trainer = Trainer(
        model=BertForSequenceClassification(config),
        args=TrainingArguments(
            output_dir=folder,
            max_steps=60,
            per_device_train_batch_size=8,
            per_device_eval_batch_size=16,
            gradient_accumulation_steps=2,
            logging_steps=13,
            eval_strategy="steps",
            eval_steps=20,
            save_steps=25,
            use_cpu=True,
            disable_tqdm=True,
            report_to="none",
        ),
        train_dataset=sentences(400),
        eval_dataset=sentences(96),
        data_collator=pad,
        compute_metrics=compute_metrics,
        callbacks=[SlowTracker()] if fault == "blocking-callback" else [],
    )
    gc.collect()  # Or the imports leave a full collection due, which is a real stall in an early step.
    trainer.train()
cost.report()
