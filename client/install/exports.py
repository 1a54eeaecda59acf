"""Usage: exports.py NM ARCHIVE HEADER_FOLDER...

Prints the linker's version script for a shared library made of ARCHIVE. It exports what the headers in the folders
declare, so the headers need no export macros, and what they only declare ahead stays inside.
"""

import re
import subprocess
import sys
from pathlib import Path

NOT_CODE = re.compile(r"""
    //[^\n]* | /\*.*?\*/
    | "(?:\\.|[^"\\\n])*" | (?<!\w)'(?:\\.|[^'\\\n])+'
    | ^[ \t]*\#[ \t]*else\b.*?\#[ \t]*endif  # both branches may open the same block
    | ^[ \t]*\#(?:\\\n|[^\n])*
""", re.S | re.M | re.X)
# What stands before the brace of a namespace or a class.
SCOPE_HEAD = re.compile(r"\b(?:namespace|class|struct)\s+(?:\[\[.*?\]\]\s*|alignas\(\w+\)\s*)?([\w:]*\w)"
                        r"(?:\s+final)?\s*(?::(?!:).*)?$", re.S)
# What stands in a symbol before the name of the class or function that it belongs to. Code that protoc generates
# specializes that function for each message, and calls it inline.
SYMBOL_PREFIX = re.compile(r"^(?:[\w -]+ (?:for|to) |.* google::protobuf::Arena::CreateMaybeMessage<)")


def declared_names(header: Path) -> set[str]:
    """Each namespace and class that a header defines, and each word directly inside one, qualified."""
    names = set()
    scopes: list[str | None] = [""]  # None inside a function or an initializer
    for text, mark in re.findall(r"([^{};]*)([{};])", NOT_CODE.sub(" ", header.read_text(encoding="utf-8"))):
        scope = scopes[-1]
        if scope is not None and not re.fullmatch(r"\s*(?:class|struct)\s+\w+\s*;", text + mark):
            names |= {scope + word for word in re.findall(r"\w+", text)}
        if mark == "{":
            head = SCOPE_HEAD.search(text)
            scopes.append(f"{scope}{head[1]}::" if head and scope is not None else None)
        elif mark == "}":
            scopes.pop()
        if not scopes:
            break
    if scopes != [""]:
        sys.exit(f"{header}: cannot tell what it declares, since its braces do not pair up")
    return names


def defined_symbols(nm: str, archive: str) -> list[tuple[str, str, str]]:
    """Each symbol's name, its kind as nm gives it, and its name in C++."""
    def listing(*flags: str) -> list[list[str]]:
        command = [nm, "--defined-only", "--extern-only", "--no-sort", *flags, archive]
        lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
        return [line.split(" ", 2) for line in lines if re.match(r"[0-9a-f]+ \w ", line)]

    return [(name, kind, shown) for (_, kind, name), (_, _, shown) in zip(listing(), listing("-C"), strict=True)]


def is_public(kind: str, shown: str, names: set[str]) -> bool:
    if kind == "W" and re.search(r"\)[ a-z&]*$", shown):
        return False  # an inline function or a template's, of which a program has its own copy
    owner = re.match(r"[\w:]*", SYMBOL_PREFIX.sub("", shown).replace("~", ""))
    return owner is not None and owner[0] in names


def main(nm: str, archive: str, *folders: str) -> None:
    headers = [header for folder in folders for header in Path(folder).rglob("*.h")]
    names = {name for header in headers for name in declared_names(header)}
    public = {name for name, kind, shown in defined_symbols(nm, archive) if is_public(kind, shown, names)}
    if not public:
        sys.exit(f"{archive} defines nothing that the headers in {', '.join(folders)} declare")
    print("{ global:", *(f"  {name};" for name in sorted(public)), "local: *; };", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
