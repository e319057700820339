"""One op's entry while it is being checked."""

from opforge_codegen.language.snippet import SnippetError
from opforge_codegen.spec.document import Document, Node
from opforge_codegen.spec.schema import OpEntry
from opforge_codegen.spec.signature import SignatureParser


class OpContext:
    """The entry, where it stands, and the ways to report a mistake in it."""

    #: Set once the signature's syntax has been read.
    signature: SignatureParser

    def __init__(self, document: Document, name: Node, node: Node, entry: OpEntry) -> None:
        self.document, self.name, self.node, self.entry = document, name, node, entry
        #: Whether a mistake was found that later checks would only repeat.
        self.failed = False
        #: How much there is to compile: characters of body, over all kernels.
        self.work = 0

    def report(self, node: Node, cause: str, span: tuple[int, int] | None = None) -> None:
        self.failed = True
        self.document.report(node, cause, span)

    def in_snippet(self, *errors: SnippetError) -> None:
        for error in errors:
            assert isinstance(error.snippet.origin, Node)
            self.report(error.snippet.origin, error.cause, error.span)

    def at_parameter(self, name: str, cause: str) -> None:
        self.in_snippet(self.signature.snippet.error(self.signature.nodes[name], cause))

    def at_result(self, cause: str) -> None:
        self.in_snippet(self.signature.snippet.error(self.signature.returns, cause))

    def forbid(self, owner: str, *keys: str) -> None:
        for key in self.entry.model_fields_set.intersection(keys):
            self.report(self.node.key(key), f"{key!r} belongs to {owner}")
