"""Reads a server's code without importing it, to tell whether it is code that we have checked.

A *part* is named `module:Class.method`, or `module:name` for anything at the top of a module. In
C++ it is `path:pattern`, and consists of the statements in which the pattern is found.
"""

import ast
import hashlib
import importlib.util
import re
from pathlib import Path

# These change no behaviour, or are not in every version of Python.
_IGNORED_FIELDS = ("annotation", "ctx", "kind", "returns", "type_comment", "type_params")
_CPP_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def parts(module: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{module}:{name}" for name in names)


def _says_nothing(node: object) -> bool:
    """A docstring, or one of the empty pieces that some versions of Python put in an f-string."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Constant) and node.value == ""


def _normalised(node: object) -> str:
    """Unlike `ast.dump` and `ast.unparse`, this gives one text in every version of Python."""
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = []
    for name, value in sorted(ast.iter_fields(node)):
        if name in _IGNORED_FIELDS or value is None:
            continue
        values = value if isinstance(value, list) else [value]
        if isinstance(value, list) and (name == "body" or isinstance(node, ast.JoinedStr)):
            values = [each for each in values if not _says_nothing(each)]
        if values:
            fields.append(f"{name}=[{','.join(map(_normalised, values))}]")
    return f"{type(node).__name__}({','.join(fields)})"


def _definitions(scope: ast.AST, name: str) -> list[ast.AST]:
    """Every statement that gives `name` a meaning in a module or class, under an `if` too."""
    found: list[ast.AST] = []
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found += [node] if node.name == name else []
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            found += [node] if name in map(ast.unparse, targets) else []
        elif not isinstance(node, ast.expr):
            found += _definitions(node, name)
    return found


class Source:
    """The files of one package."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._trees: dict[str, ast.Module] = {}
        self._digests: dict[str, str | None] = {}

    @classmethod
    def installed(cls, package: str) -> "Source":
        spec = importlib.util.find_spec(package)
        if spec is None or not spec.submodule_search_locations:
            raise ModuleNotFoundError(f"No package named {package!r}", name=package)
        return cls(Path(next(iter(spec.submodule_search_locations))))

    def text(self, module: str) -> str:
        """Of a module or a C++ file. It is empty if there is none."""
        inside = module.split("/")[1:] if "/" in module else module.split(".")[1:]
        path = self.folder.joinpath(*inside)
        files = (path, Path(f"{path}.py"), path / "__init__.py")
        return next((file.read_text("utf-8", "replace") for file in files if file.is_file()), "")

    def _python(self, module: str, qualified: str) -> list[str]:
        if module not in self._trees:
            try:
                self._trees[module] = ast.parse(self.text(module))
            except SyntaxError:  # It is for a later Python, so this one cannot run it either.
                return []
        nodes: list[ast.AST] = [self._trees[module]]
        for name in qualified.split("."):
            nodes = [each for scope in nodes for each in _definitions(scope, name)]
        return list(map(_normalised, nodes))

    def _cpp(self, path: str, pattern: str) -> list[str]:
        tokens = re.findall(r"\w+|\S", _CPP_COMMENT.sub(" ", self.text(path)))
        return [each for each in " ".join(tokens).split(";") if re.search(pattern, each)]

    def digest(self, part: str) -> str | None:
        """None if the part is missing. Comments, formatting and annotations do not change it."""
        if part not in self._digests:
            where, _, name = part.partition(":")
            pieces = self._cpp(where, name) if "/" in where else self._python(where, name)
            digest = hashlib.sha256("\n".join(pieces).encode()).hexdigest()[:16]
            self._digests[part] = digest if pieces else None
        return self._digests[part]
