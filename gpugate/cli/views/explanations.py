"""An explanation as text and as data, the same in `why` and in `plan`."""

from collections.abc import Iterator

from rich.text import Text

from gpugate.cli.output import text
from gpugate.diagnosis.verdicts import Explanation, Verdict
from gpugate.objects import Json, Ref

MOST_LISTED = 20  # Of nodes or holders; their full count is always given.


def verdict_text(verdict: Verdict) -> Text:
    if verdict in (Verdict.SCHEDULED, Verdict.FITS):
        return text(verdict, "bold green")
    return text(verdict, "bold red" if verdict.is_final or verdict is Verdict.REJECTED else "bold yellow")


def advice(found: Explanation) -> Iterator[Text]:
    if found.next_step:
        yield text("  Next: ", "bold") + text(found.next_step)
    yield from (text(f"    {line}") for line in found.details)


def explanation_data(found: Explanation) -> Json:
    return {
        "verdict": found.verdict,
        "summary": found.summary,
        "nextStep": found.next_step,
        "details": found.details,
        "numbers": found.numbers,
        "nodeCount": len(found.nodes),
        "nodes": found.nodes[:MOST_LISTED],
    }


def ref_data(ref: Ref) -> Json:
    return {"kind": ref.kind, "namespace": ref.namespace, "name": ref.name}
