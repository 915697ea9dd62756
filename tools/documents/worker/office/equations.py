"""Equations as LaTeX, from Office's own markup and from MathML."""

from xml.etree.ElementTree import Element

from tools.documents.worker.office.package import LOCAL, OPEN_XML

_VALUE = f"{{{OPEN_XML}/officeDocument/2006/math}}val"
# Each structure, with the names of its children in angle brackets.
_OFFICE = {
    "f": r"\frac{<num>}{<den>}",
    "sSup": "<base>^{<sup>}",
    "sSub": "<base>_{<sub>}",
    "sSubSup": "<base>_{<sub>}^{<sup>}",
    "sPre": "{}_{<sub>}^{<sup>}<base>",
    "rad": r"\sqrt[<deg>]{<e>}",
    "nary": "<chr>_{<sub>}^{<sup>}{<e>}",
    "func": "<fName> <e>",
    "limLow": "<base>_{<lim>}",
    "limUpp": "<base>^{<lim>}",
    "bar": r"\overline{<e>}",
    "acc": r"\overset{<chr>}{<e>}",
}
_MATHML = {
    "mfrac": r"\frac{{{0}}}{{{1}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    **dict.fromkeys(("msup", "mover"), "{{{0}}}^{{{1}}}"),
    **dict.fromkeys(("msub", "munder"), "{{{0}}}_{{{1}}}"),
    **dict.fromkeys(("msubsup", "munderover"), "{{{0}}}_{{{1}}}^{{{2}}}"),
}


def from_office(element: Element) -> str:
    name = LOCAL[element.tag]
    if name == "t":
        return element.text or ""
    if name.endswith("Pr"):
        return ""
    children = [(LOCAL[child.tag], from_office(child)) for child in element]
    options = {LOCAL[option.tag]: option.get(_VALUE, "") for option in element.iterfind(f"{{*}}{name}Pr/*")}
    terms = [text for child, text in children if child in ("e", "mr")]
    if template := _OFFICE.get(name):
        if options.get("type") == "noBar":
            template = r"{<num> \atop <den>}"
        parts = dict(children) | {"chr": options.get("chr") or ("∫" if name == "nary" else "^")}
        base = parts.get("e", "")
        parts["base"] = base if len(base) == 1 else f"{{{base}}}"
        first, *rest = template.split("<")
        text = first + "".join(parts.get(key, "") + after for key, _, after in (one.partition(">") for one in rest))
        return text.replace("_{}", "").replace("^{}", "").replace("\\sqrt[]", "\\sqrt")
    match name:
        case "d":
            return options.get("begChr", "(") + options.get("sepChr", "|").join(terms) + options.get("endChr", ")")
        case "m" | "eqArr":
            return r"\begin{matrix}" + r" \\ ".join(terms) + r"\end{matrix}"
        case "mr":
            return " & ".join(terms)
        case "oMathPara":
            return r" \\ ".join(text for _, text in children if text)
    text = "".join(text for _, text in children)
    return f"[proposed {'insertion' if name == 'ins' else 'deletion'}: {text}]" if name in ("ins", "del") else text


def from_mathml(element: Element) -> str:
    name = LOCAL[element.tag]
    terms = [from_mathml(child) for child in element if not LOCAL[child.tag].startswith("annotation")]
    if template := _MATHML.get(name):
        return template.format(*terms, "", "", "")
    match name:
        case "msqrt":
            return rf"\sqrt{{{''.join(terms)}}}"
        case "mfenced":
            return element.get("open", "(") + ",".join(terms) + element.get("close", ")")
        case "mtable":
            return r" \\ ".join(terms)
        case "mtr":
            return " & ".join(terms)
    return (element.text or "").strip() + "".join(terms)
