"""The vision model's answers, as an Event Prompt keeps them in its workflow. web/prediction.js shows them."""

import hashlib
import json
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ..kinemask.errors import KineMaskError
from ..kinemask.picture import digest
from .wires import Drawing

WIDGET_INDEX = 3  # of `prediction`, among the node's saved values
RECENT = 256


@cache
def _recent() -> MutableMapping[tuple[str, str], str]:
    """The last answers, by editor and question."""
    from cachetools import LRUCache

    return LRUCache(RECENT)


def question(drawing: Drawing, model: str, seed: int) -> str:
    """A hash of all that an answer depends on. Points that only refine an arrow's mask are left out."""
    pushes = [[round(value, 6) + 0.0 for value in (*each.tail, *each.head, each.lift)] for each in drawing.arrows]
    pushes += [[number, each.delay] for number, each in enumerate(drawing.arrows) if each.delay]
    return hashlib.sha256(repr((digest(drawing.picture), pushes, model.strip(), seed)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Predictions:
    answers: dict[str, str] = field(default_factory=dict)  # by question; a sweep has several
    graph: str = ""  # the editor's hash of the upstream nodes, which tells it whether an answer is current
    request: str = ""  # "EDITOR:COUNT", new for each job that may have to ask, so that the host's cache never answers

    @classmethod
    def parse(cls, text: str) -> "Predictions":
        try:
            found = cls(**json.loads(text.strip() or "{}"))
            if all(isinstance(answer, str) and answer.strip() for answer in found.answers.values()):
                return found
        except (ValueError, TypeError, AttributeError, RecursionError):
            pass
        raise KineMaskError("The Event Prompt's prediction cannot be read. Empty it, or put your own words in text.")

    def dump(self) -> str:
        return json.dumps({"answers": self.answers, "graph": self.graph})


def answer_for(question: str, kept: Predictions, ask: Callable[[], str]) -> str:
    """Also looks among recent answers, since a job may be queued before the last answer has reached its editor."""
    editor, _, _ = str(kept.request).partition(":")
    answer = kept.answers.get(question) or _recent().get((editor, question)) or ask()
    if editor:
        _recent()[editor, question] = answer
    return answer


def embed(new: Predictions, node: str, graph: dict[str, Any] | None, extra: dict[str, Any] | None) -> None:
    """Adds an answer to the running job's graph and workflow, which Save Video writes into the file."""
    if not graph or node not in graph or not isinstance(before := graph[node]["inputs"].get("prediction", ""), str):
        return
    text = graph[node]["inputs"]["prediction"] = Predictions(
        Predictions.parse(before).answers | new.answers, new.graph
    ).dump()
    if saved := _saved_node((extra or {}).get("workflow") or {}, node):
        saved["widgets_values"][WIDGET_INDEX:] = [text]


def _saved_node(workflow: dict[str, Any], path: str) -> dict[str, Any] | None:
    """By its id in a run, which is a path through subgraphs."""
    subgraphs = {each["id"]: each for each in workflow.get("definitions", {}).get("subgraphs", [])}
    node: dict[str, Any] = {}
    for step in path.split(":"):
        node = next((each for each in workflow.get("nodes", []) if str(each["id"]) == step), {})
        workflow = subgraphs.get(node.get("type"), {})
    return node if node.get("type") == "KineMaskEventPrompt" and "widgets_values" in node else None
