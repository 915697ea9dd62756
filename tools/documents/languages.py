"""The languages that have an outline: the grammar for each file name, and the kinds of node that define something."""

import os
from typing import NamedTuple


class Language(NamedTuple):
    # ast-grep's name for the grammar.
    grammar: str
    # Definitions whose members are listed too.
    containers: str
    # Definitions whose inside is left out, unless they are long.
    leaves: str
    # Listed only at the top of a file, and only where they take several lines.
    values: str = ""


MARKDOWN = Language("markdown", "", "")
_SCRIPT = (
    "class_declaration abstract_class_declaration internal_module",
    "function_declaration generator_function_declaration method_definition interface_declaration enum_declaration "
    "type_alias_declaration abstract_method_signature method_signature function_signature",
    "lexical_declaration variable_declaration expression_statement",
)
_C = (
    "class_specifier struct_specifier namespace_definition",
    "function_definition enum_specifier union_specifier type_definition",
    "declaration preproc_function_def",
)
_BY_SUFFIXES = {
    "py pyi pyw": Language("python", "class_definition", "function_definition", "expression_statement if_statement"),
    "js jsx mjs cjs": Language("javascript", *_SCRIPT),
    "ts mts cts": Language("typescript", *_SCRIPT),
    "tsx": Language("tsx", *_SCRIPT),
    "go": Language("go", "", "function_declaration method_declaration type_spec", "var_declaration const_declaration"),
    "rs": Language(
        "rust",
        "impl_item trait_item mod_item",
        "function_item function_signature_item struct_item enum_item union_item type_item macro_definition",
        "const_item static_item",
    ),
    "java": Language(
        "java",
        "class_declaration interface_declaration enum_declaration record_declaration annotation_type_declaration",
        "method_declaration constructor_declaration",
    ),
    "c": Language("c", *_C),
    "h cc cpp cxx hh hpp hxx cu": Language("cpp", *_C),
    "cs": Language(
        "csharp",
        "namespace_declaration class_declaration interface_declaration struct_declaration record_declaration",
        "method_declaration constructor_declaration property_declaration enum_declaration operator_declaration",
    ),
    "rb rake": Language("ruby", "class module singleton_class", "method singleton_method", "call assignment"),
    "php": Language(
        "php",
        "class_declaration interface_declaration trait_declaration enum_declaration",
        "function_definition method_declaration",
    ),
    "kt kts": Language(
        "kotlin",
        "class_declaration object_declaration companion_object",
        "function_declaration secondary_constructor",
        "property_declaration",
    ),
    "swift": Language(
        "swift",
        "class_declaration protocol_declaration",
        "function_declaration init_declaration protocol_function_declaration",
        "property_declaration",
    ),
    "scala": Language(
        "scala",
        "class_definition object_definition trait_definition enum_definition",
        "function_definition function_declaration",
    ),
    "sh bash": Language("bash", "", "function_definition"),
    "lua": Language("lua", "", "function_declaration", "variable_declaration assignment_statement"),
    "md markdown mdx": MARKDOWN,
}
_LANGUAGES = {f".{suffix}": language for suffixes, language in _BY_SUFFIXES.items() for suffix in suffixes.split()}


def language_of(name: str) -> Language | None:
    return _LANGUAGES.get(os.path.splitext(name)[1].lower())
