"""Print a kernel from src/kalmite/kernels as freestanding C99, for one filter.

Cython's own output needs Python.h, so this walks its parse tree instead. Anything outside the
small subset that the kernels are written in is a SyntaxError that names the line. A parameter that
points to a struct is taken for NULL: it is left out, with the branches that test it.
"""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from Cython.Compiler.TreeFragment import parse_from_strings

Node = Any
WIDTH = 100
BREAKS = (",", " :", "&&", "||", " +", " *", " <=", " =", " +=")

# How tightly C binds each operator. Brackets on the right are kept: rounding depends on them.
CHOICE, UNARY, ATOM = 1, 9, 10
RANKS = {"||": 2, "&&": 3, "==": 4, "!=": 4, "<": 5, "<=": 5, ">": 5, ">=": 5}
RANKS |= {"+": 7, "-": 7, "*": 8, "/": 8}
SPELLING = {"and": "&&", "or": "||", "//": "/"}

# Words of target.pxd that, for one filter on plain rows, are just one of their arguments.
TRANSPARENT = {"splat": 0, "stride": 0, "where_present": 1}
MACROS = {"is_present": "KALMITE_IS_PRESENT", "known_zero": "KALMITE_KNOWN_ZERO"}

# The kernels where nearly all of a step's time goes, and those that would become calls to libc.
HOTTEST = {"add_squares", "axpy", "clear", "copy", "dot", "has_negative", "joseph_update", "scale"}


def kind(node: Node) -> str:
    return type(node).__name__.removesuffix("Node")


def is_padded(node: Node) -> bool:
    return getattr(node, "name", "") == "PADDED"


def is_struct(base: Node) -> bool:
    return is_struct(base.base_type) if hasattr(base, "is_const") else base.name[0].isupper()


def drop_structs(function: Node) -> None:
    """Remove a function's struct parameters, and the branches that only they lead to."""
    arguments = function.declarator.args
    structs = {declared(each.declarator) for each in arguments if is_struct(each.base_type)}
    arguments[:] = [each for each in arguments if declared(each.declarator) not in structs]
    for node in descendants(function.body, False) + descendants(function.body, True):
        if kind(node) == "IfStat":
            clauses = node.if_clauses
            clauses[:] = [c for c in clauses if getattr(c.condition, "name", "") not in structs]


def statements(node: Node, padded: bool) -> list[Node]:
    """The statements of a block, with each test of PADDED replaced by the branch that it takes."""
    if node is None:
        return []
    if kind(node) == "StatList":
        return [statement for child in node.stats for statement in statements(child, padded)]
    if kind(node) == "IfStat" and not node.if_clauses:
        return statements(node.else_clause, padded)
    if kind(node) == "IfStat" and is_padded(node.if_clauses[0].condition):
        return statements(node.if_clauses[0].body if padded else node.else_clause, padded)
    return [node]


def descendants(node: Node, padded: bool) -> list[Node]:
    found = []
    for statement in statements(node, padded):
        found.append(statement)
        for attribute in statement.child_attrs:
            children = getattr(statement, attribute, None)
            for child in children if isinstance(children, list) else [children]:
                found += descendants(child, padded)
    return found


def declared(declarator: Node) -> str:
    return declared(declarator.base) if hasattr(declarator, "base") else str(declarator.name)


def comment(text: str) -> str:
    """A C comment, without the sentences about layouts that C does not have."""
    text = re.sub(r",? with no padding", "", text)
    paragraphs = []
    for paragraph in text.strip().split("\n\n"):
        sentences = re.split(r"(?<=\S\.) ", " ".join(paragraph.split()))
        kept = " ".join(s for s in sentences if not re.search(r"padded|lane", s, re.IGNORECASE))
        paragraphs.append(textwrap.fill(kept, WIDTH - 6))
    body = textwrap.indent("\n\n".join(filter(None, paragraphs)), "   ")
    return f"/* {body.lstrip()} */"


def wrap(line: str) -> str:
    """Break a long line at its outermost comma or operator, and align the rest with its bracket."""
    hanging = len(line) - len(line.lstrip()) + 4
    start = 0
    while len(line) - start > WIDTH:
        columns, breaks, margin = [hanging], [], 0
        for at, character in enumerate(line[: start + WIDTH + 1]):
            if character == "\n":
                margin = at + 1
            elif character in "([":
                columns.append(at + 1 - margin if at - margin < 0.62 * WIDTH else hanging)
            elif character in ")]":
                columns.pop()
            elif character == " " and at > start and line[:at].endswith(BREAKS):
                breaks.append((-len(columns), line[at - 1] in ",&|:", at, columns[-1]))
        if not breaks:
            raise ValueError(f"nowhere to break this line:\n{line}")
        *_, at, column = max(breaks)
        line, start = f"{line[:at]}\n{' ' * column}{line[at + 1 :]}", at + 1
    return line


@dataclass
class Kernel:
    name: str
    node: Node
    path: Path
    lines: list[str]

    def nodes(self, style: str, *kinds: str) -> list[Node]:
        return [n for n in descendants(self.node.body, style == "wide") if kind(n) in kinds]

    def callees(self, style: str) -> list[str]:
        calls = self.nodes(style, "SimpleCall")
        return list(dict.fromkeys(call.function.name for call in calls))

    def has_rows(self, style: str) -> bool:
        """Whether it loops, or knows how long a row is."""
        return bool(self.nodes(style, "ForInStat", "WhileStat")) or "stride" in self.callees(style)


def enums(path: Path) -> str:
    """The enums of a kernels' file as C. Each member is on a line of its own."""
    text = ""
    for body in re.findall(r"(?m)^cdef enum:\n((?: +.+\n)+)", path.read_text(encoding="utf-8")):
        body = re.sub(r"(?m)^ +(\w+( = \d+)?)", r"    KALMITE_\1,", body)
        text += "enum {\n" + re.sub(r" # (.*)", r"/* \1 */", body) + "};\n"
    return re.sub(r",( /\*.*)?\n}", r"\1\n}", text)


def read_kernels(paths: list[Path]) -> dict[str, list[Kernel]]:
    """Every kernel by its name, which several files may use."""
    kernels: dict[str, list[Kernel]] = {}
    for path in paths:
        text = path.read_text(encoding="utf-8")
        for node in statements(parse_from_strings(path.stem, text).body, False):
            if kind(node) == "CFuncDef":
                name = node.declarator.declared_name()
                if kind(node.declarator) == "CFuncDeclarator":
                    drop_structs(node)
                kernels.setdefault(name, []).append(Kernel(name, node, path, text.splitlines()))
    return kernels


@dataclass
class Printer:
    """`style` is "flat" (every loop unrolled), "sized" (the hottest ones) or "" (none), all on
    plain rows, or "wide": rows padded to whole vectors, with the loops along them unrolled.

    `names` has the C name of the kernel and of each that it calls.
    """

    kernel: Kernel
    real: str
    style: str
    names: dict[str, str]

    def function(self, storage: str) -> str:
        node = self.kernel.node
        arguments = ", ".join(
            self.declaration(argument.base_type, argument.declarator)
            for argument in node.declarator.args
        )
        head = f"{storage} {self.type(node.base_type)} {self.names[self.kernel.name]}({arguments})"
        used = {each.name for each in self.kernel.nodes(self.style, "Name")}
        parameters = (declared(argument.declarator) for argument in node.declarator.args)
        unused = [f"    (void){name};" for name in parameters if name not in used]
        code = map(wrap, [head, "{", *unused, *self.block(node.body), "}"])
        first = not self.style or self.kernel.path.stem == "simd"
        doc = [comment(node.doc)] if node.doc and first else []
        return "\n".join([*doc, *code]) + "\n"

    def refuse(self, node: Node) -> SyntaxError:
        return SyntaxError(f"{self.kernel.path.name}:{node.pos[1]}: cannot print {kind(node)} as C")

    def type(self, node: Node) -> str:
        if hasattr(node, "is_const"):
            return f"const {self.type(node.base_type)}"
        types = {"real": self.real, "double": self.real, "bint": "int", "int": "int"}
        types |= {"vector": f"kalmite_vector_{self.real}", "void": "void"}
        if node.name not in types or node.longness or not node.signed:
            raise self.refuse(node)
        return types[node.name]

    def declaration(self, base: Node, declarator: Node) -> str:
        star, lengths = "*" if kind(declarator) == "CPtrDeclarator" else "", ""
        named = declarator.base if star else declarator
        while kind(named) == "CArrayDeclarator":
            named, lengths = named.base, f"[{self.expression(named.dimension)}]{lengths}"
        if kind(named) != "CNameDeclarator":
            raise self.refuse(named)
        value = f" = {self.expression(named.default)}" if named.default else ""
        return f"{self.type(base)} {star}{named.name}{lengths}{value}"

    def block(self, node: Node) -> list[str]:
        lines = []
        for statement in statements(node, self.style == "wide"):
            if code := self.statement(statement):
                lines += self.remarks(statement) + code
        return [f"    {line}" for line in lines]

    def remarks(self, statement: Node) -> list[str]:
        """The comments above a statement, and the one beside it."""
        source, at = self.kernel.lines, statement.pos[1] - 1
        words = source[at].partition("  # ")[2]
        while source[at := at - 1].lstrip().startswith("#"):
            words = source[at].lstrip(" #") + " " + words
        return comment(words).splitlines() if words else []

    def statement(self, node: Node) -> list[str]:
        show = self.expression
        match kind(node):
            case "CVarDef":
                return self.variables(node)
            case "SingleAssignment":
                left, right = show(node.lhs), show(node.rhs)
                return [f"{left} = {right};"] if left != right else []
            case "InPlaceAssignment" if node.operator in RANKS:
                return [f"{show(node.lhs)} {node.operator}= {show(node.rhs)};"]
            case "ExprStat":
                return [f"{show(node.expr)};"]
            case "ReturnStat":
                return [f"return {show(node.value)};" if node.value else "return;"]
            case "BreakStat" | "ContinueStat":
                return [f"{kind(node).removesuffix('Stat').lower()};"]
            case "WhileStat" if not node.else_clause:
                return [f"while ({show(node.condition)}) {{", *self.block(node.body), "}"]
            case "ForInStat" if not node.else_clause:
                return self.repeat(self.loop(node), self.block(node.body))
            case "IfStat":
                lines: list[str] = []
                for clause in node.if_clauses:
                    head = f"{'} else ' if lines else ''}if ({show(clause.condition)}) {{"
                    lines += [head, *self.block(clause.body)]
                if node.else_clause:
                    lines += ["} else {", *self.block(node.else_clause)]
                return [*lines, "}"]
        raise self.refuse(node)

    def variables(self, node: Node) -> list[str]:
        """Leave out loop counters, which their loops declare, and what only other layouts use."""
        used = {each.name for each in self.kernel.nodes(self.style, "Name")}
        used -= {each.target.name for each in self.kernel.nodes(self.style, "ForInStat")}
        kept = [
            self.declaration(node.base_type, declarator)
            for declarator in node.declarators
            if declared(declarator) in used
        ]
        if not kept:
            return []
        others = (each.removeprefix(self.type(node.base_type) + " ") for each in kept[1:])
        return [", ".join([kept[0], *others]) + ";"]

    def repeat(self, head: str, body: list[str]) -> list[str]:
        """A loop. Four rows of one vector stay in registers if unrolled; more are slower so."""
        rolled = [f"{head} {{", *body, "}"]
        if (self.style, self.real) != ("wide", "float") or head.startswith("KALMITE_UNROLL"):
            return rolled
        unrolled = [f"KALMITE_UNROLL {rolled[0]}", *rolled[1:]]
        few, many = ([f"    {line}" for line in lines] for lines in (unrolled, rolled))
        return ["if (n <= 4) {", *few, "} else {", *many, "}"]

    def loop(self, node: Node) -> str:
        call, i = node.iterator.sequence, node.target.name
        if kind(call) != "SimpleCall" or call.function.name != "range":
            raise self.refuse(call)
        match [self.expression(argument) for argument in call.args]:
            case [stop]:
                head = f"{i} = 0; {i} < {stop}; {i}++"
            case [start, stop]:
                head = f"{i} = {start}; {i} < {stop}; {i}++"
            case [start, stop, "-1"]:
                head = f"{i} = {start}; {i} {'>= 0' if stop == '-1' else f'> {stop}'}; {i}--"
            case _:
                raise self.refuse(call)
        along_rows = re.search(r"vectors|width|count", head)
        if self.style == "flat" or (self.style == "wide" and along_rows):
            return f"KALMITE_UNROLL for (int {head})"
        if self.style == "sized" and i == "k" and self.kernel.name in HOTTEST:
            return f"KALMITE_UNROLL_ROW for (int {head})"
        return f"for (int {head})"

    def expression(self, node: Node, outer: int = 0) -> str:
        text, rank = self.ranked(node)
        return f"({text})" if rank < outer else text

    def ranked(self, node: Node) -> tuple[str, int]:
        show = self.expression
        match kind(node):
            case "Name" if len(node.name) > 2 and node.name.isalpha() and node.name.isupper():
                return f"KALMITE_{node.name}_{self.real}", ATOM
            case "Name" if "_" in node.name and node.name.isupper():
                return f"KALMITE_{node.name}", ATOM
            case "Name":
                return node.name, ATOM
            case "Null":
                return "NULL", ATOM
            case "Int":
                return node.value, ATOM
            case "Bool":
                return str(int(node.value)), ATOM
            case "Float":
                return node.value + ("f" if self.real == "float" else ""), ATOM
            case "Index":
                return f"{show(node.base, ATOM)}[{show(node.index)}]", ATOM
            case "UnaryMinus" | "Not" | "Ampersand":
                sign = {"UnaryMinus": "-", "Not": "!", "Ampersand": "&"}[kind(node)]
                return sign + show(node.operand, ATOM), UNARY
            case "Typecast" if kind(node.declarator) == "CPtrDeclarator":
                return f"({self.type(node.base_type)} *){show(node.operand, UNARY)}", UNARY
            case "Typecast":
                return f"({self.type(node.base_type)}){show(node.operand, UNARY)}", UNARY
            case "BoolBinop" if node.operator == "or" and is_padded(node.operand1):
                return ("1", ATOM) if self.style == "wide" else self.ranked(node.operand2)
            case "Add" | "Sub" | "Mul" | "Div" | "PrimaryCmp" | "BoolBinop":
                sign = SPELLING.get(node.operator, node.operator)
                if sign in RANKS and not getattr(node, "cascade", None):
                    return self.binary(node.operand1, sign, node.operand2), RANKS[sign]
            case "CondExpr":
                test = node.condition if hasattr(node, "condition") else node.test
                return self.choice(show(test, CHOICE + 1), node.true_val, node.false_val)
            case "SimpleCall":
                return self.call(node)
        raise self.refuse(node)

    def binary(self, left: Node, sign: str, right: Node) -> str:
        if sign in ("&&", "||"):  # these associate, and compilers warn of && bare inside ||
            ranks = [
                0 if self.ranked(side)[1] == RANKS[sign] else RANKS["=="] for side in (left, right)
            ]
        else:
            ranks = [RANKS[sign], RANKS[sign] + 1]
        return f"{self.expression(left, ranks[0])} {sign} {self.expression(right, ranks[1])}"

    def choice(self, test: str, yes: Node, no: Node) -> tuple[str, int]:
        return f"{test} ? {self.expression(yes, CHOICE + 1)} : {self.expression(no)}", CHOICE

    def call(self, node: Node) -> tuple[str, int]:
        name, arguments = node.function.name, node.args
        if name == "stride" and self.style == "wide":
            return f"KALMITE_STRIDE({self.real}, {self.expression(arguments[0])})", ATOM
        if name in TRANSPARENT:
            return self.ranked(arguments[TRANSPARENT[name]])
        if name == "where_less":
            return self.choice(self.binary(arguments[0], "<", arguments[1]), *arguments[2:])
        if name == "magnitude":
            return f"KALMITE_MAGNITUDE_{self.real}({self.expression(arguments[0])})", ATOM
        callee = MACROS.get(name) or self.names.get(name) or f"kalmite_{name}_{self.real}"
        return f"{callee}({', '.join(map(self.expression, arguments))})", ATOM
