"""What went into a corpus, what was dropped, and what a model will see of it."""

from corpus.audit.changes import comparison
from corpus.audit.facts import Audit, attach
from corpus.audit.findings import FINDING_KINDS, Finding, findings
from corpus.audit.queries import QUERIES
from corpus.audit.report import report_html
from corpus.audit.summary import summary

__all__ = [
    "FINDING_KINDS",
    "QUERIES",
    "Audit",
    "Finding",
    "attach",
    "comparison",
    "findings",
    "report_html",
    "summary",
]
