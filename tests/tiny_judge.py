"""A small random judge, so that tests need no download, and LingoQA's own way to call a judge."""

import random

import torch

TEXT = "question answer student : . ? yes no none the car light is red green stop go left right why Why"
WORDS = TEXT.split()


def build(folder, **config):
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizerFast

    folder.mkdir(exist_ok=True)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "Question", "Answer", "Student", *WORDS]
    (folder / "vocab.txt").write_text("\n".join(vocabulary), encoding="utf-8")
    tokenizer = BertTokenizerFast(str(folder / "vocab.txt"), do_lower_case=False)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = {"vocab_size": len(vocabulary), "num_labels": 1, "initializer_range": 0.5, **sizes, **config}
    torch.manual_seed(0)
    network = BertForSequenceClassification(BertConfig(**config)).eval()
    with torch.no_grad():  # about half of all answers are right
        network.classifier.bias -= one_by_one(tokenizer, network, *answers(20)).quantile(0.5)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def load(name):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    return AutoTokenizer.from_pretrained(name), AutoModelForSequenceClassification.from_pretrained(name).eval()


def answers(count, seed=0, longest=12):
    """Questions, one to three references for each, and predictions."""
    draw = random.Random(seed)

    def sentence():
        return " " + " ".join(draw.choices(WORDS, k=draw.randint(1, longest))).capitalize()

    references = [[sentence() for _ in range(draw.randint(1, 3))] for _ in range(count)]
    return [sentence() for _ in range(count)], references, [sentence() for _ in range(count)]


def one_by_one(tokenizer, network, questions, references, predictions):
    """The highest logit of each question, with one forward pass for each."""
    logits = []
    for question, listed, prediction in zip(questions, references, predictions):
        student = "Student: " + prediction.lower().strip()
        lines = [
            [tokenizer.cls_token, "Question: " + question, "Answer: " + r.lower().strip(), student] for r in listed
        ]
        tokens = tokenizer(
            list(map("\n".join, lines)), return_tensors="pt", padding=True, truncation=True, max_length=128
        )
        with torch.inference_mode():
            logits.append(network(**tokens.to(network.device)).logits.max().item())
    return torch.tensor(logits)
