"""Messages name options as flags. For Python's users, this turns them into arguments."""

import re
from collections.abc import Iterable, Mapping

from segeval.options.schema import Declaration

_END = r"(?=$|[\s)]|[.,;:](?:\s|$))"
_FLAG = rf"(?<![^\s(])(?P<flag>--?[a-z][a-z-]*|^[A-Z]+){_END}"  # or a positional argument as the subject
_QUOTED = r"(?<!\w)(?:'[^']*'|\"[^\"]*\"|`[^`]*`)"  # a user's text, or a shell command
_VALUE = re.compile(rf" (?:'(?P<quoted>[^']*)'|(?P<word>[^\s-]\S*?)){_END}")
_LOOKS_LIKE_VALUE = re.compile(r"[0-9=_/]|^[A-Z,.]+(?:csv)?$")  # and not like the sentence's next word


def flags_as_arguments(text: str, options: Iterable[Declaration], paths: Iterable[str] = ()) -> str:
    """`--missing empty` becomes `missing="empty"`. Quoted text and the user's `paths` stay as they are."""
    by_flag = {flag: declared for declared in options for flag in (declared.flag, declared.about.short) if flag}
    kept = [re.escape(path) for path in sorted(paths, key=len, reverse=True) if re.search(r"(?<![^\s(])-", path)]
    pattern = re.compile("|".join([*kept, _QUOTED, _FLAG]))
    parts, position = [], 0
    while match := pattern.search(text, position):
        parts.append(text[position : match.start()])
        argument, position = _argument(text, match, by_flag)
        parts.append(argument)
    return "".join(parts) + text[position:]


def _argument(text: str, match: re.Match[str], by_flag: Mapping[str, Declaration]) -> tuple[str, int]:
    """The argument for a flag and its values, and where they end in the text."""
    declared, end = by_flag.get(match["flag"]), match.end()
    if declared is None:
        return match[0], end
    if declared.kind is bool:
        return f"{declared.name}=True", end
    if declared.choices:
        choice = "|".join(re.escape(str(choice)) for choice in declared.choices)
        if listed := re.compile(rf" (?:{choice})(?:(?:,| or) (?:{choice}))*{_END}").match(text, end):
            words = re.sub(rf"(?<!\S)(?:{choice}){_END}", lambda word: _literal(word[0], declared), listed[0])
            return f"{declared.name}={words.lstrip()}", listed.end()
    values, start = [], end
    while (value := _VALUE.match(text, start)) and (value["quoted"] or _LOOKS_LIKE_VALUE.search(value["word"] or "")):
        values.append(_literal(value["quoted"] or value["word"], declared))
        end = value.end()
        if not text.startswith(f" {match[0]} ", end):
            break
        start = end + len(f" {match[0]}")
    if not values:
        return f"`{declared.name}`", end
    return f"{declared.name}={values[0] if len(values) == 1 else '[' + ', '.join(values) + ']'}", end


def _literal(value: str, declared: Declaration) -> str:
    if declared.kind not in (int, float):
        return f'"{value}"'
    return f"({value.replace(',', ', ')})" if "," in value else value
