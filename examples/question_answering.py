"""Answer a question from documents, with sources, through any OpenAI-compatible endpoint.

    python -m http.server 8000 &     # in this folder, to serve handbook.json
    OPENAI_API_KEY=... sugarflow run question_answering.py -p endpoint=https://... -p model=...

Whatever starts the run must set `datasets` from the caller's identity, and never from the caller's own words.
"""

import os
import re
import sqlite3
from contextlib import closing
from typing import TypedDict

from sugarflow import Secret, fmt, http, merge, op, when, workflow

API_KEY = Secret(os.environ.get("LLM_SECRET", "llm"), "api-key", local="OPENAI_API_KEY")
PROMPT = """Answer from these passages only, and name the ones that you use.

{passages}

Question: {question}"""


class Document(TypedDict):
    dataset: str
    source: str
    text: str


class Passage(TypedDict):
    source: str
    text: str
    score: float


class Message(TypedDict):
    content: str


class Choice(TypedDict):
    message: Message


class Completion(TypedDict):
    choices: list[Choice]


class Answer(TypedDict):
    answer: str
    sources: list[Passage]


@op
def retrieve(question: str, documents: list[Document], datasets: list[str], count: int = 3) -> list[Passage]:
    # In quotes, a word cannot be an operator of the query language.
    query = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", question)) or '""'
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE passages USING fts5(source UNINDEXED, text, tokenize=porter)")
        # What the caller may not read stays out of the index, so that it cannot even move a score.
        allowed = [(it["source"], it["text"]) for it in documents if it["dataset"] in datasets]
        index.executemany("INSERT INTO passages VALUES (?, ?)", allowed)
        rows = index.execute("SELECT source, text, -rank FROM passages(?) ORDER BY rank LIMIT ?", (query, count))
        return [{"source": source, "text": text, "score": score} for source, text, score in rows]


@op
def write_prompt(question: str, passages: list[Passage]) -> str:
    return PROMPT.format(question=question, passages="\n".join(f"[{it['source']}] {it['text']}" for it in passages))


@workflow
def question_answering(
    question: str = "How many days of paid leave do I get?",
    datasets: list[str] = ["handbook"],  # noqa: B006
    documents: str = "http://localhost:8000/handbook.json",
    endpoint: str = "http://localhost:11434/v1",
    model: str = "llama3.2",
) -> Answer:
    passages = retrieve(question, http(documents, returns=list[Document], name="fetch"), datasets)
    with when(passages != []):
        request = {"model": model, "messages": [{"role": "user", "content": write_prompt(question, passages)}]}
        url = fmt("{}/chat/completions", endpoint)
        completion = http(url, json=request, bearer=API_KEY, returns=Completion, request_timeout="5m", name="ask")
        answer = completion["choices"][0]["message"]["content"]
    return {"answer": merge(answer, default="No document that you may read covers this."), "sources": passages}
