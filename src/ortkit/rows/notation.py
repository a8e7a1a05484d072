"""How people write numbers and truths. The patterns suit Arrow, and Python with `re.ASCII`."""

TRUE = ("true", "t", "yes", "y", "1", "1.0", "1,0")
FALSE = ("false", "f", "no", "n", "0", "0.0", "0,0")

FLOAT = r"(?i)^-?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
INTEGER = r"^-?\d{1,40}$"
PLUS = r"^\+([\d.])"
ZERO_FRACTION = r"^(-?\d+)\.0*$"
SEPARATORS = "[, '’\u00a0\u202f]"
GROUPED = rf"^-?[1-9]\d{{0,2}}({SEPARATORS}\d{{3}})+(\.\d*)?$"


def either(marks: str) -> str:
    """A number whose one mark may be decimal, or stand between thousands."""
    return rf"^\s*[-+−]?[1-9]\d{{0,2}}[{marks}]\d{{3}}\s*$"


def evident(mark: str, other: str) -> str:
    """A number that can only have `mark` as its decimal mark, and `other` between thousands."""
    return (
        rf"^\s*[-+−]?(\d*[{mark}]\d+([eE][-+]?\d+)?"
        rf"|\d{{1,3}}([{other} ]\d{{3}})+[{mark}]\d+"
        rf"|\d{{1,3}}([{other}]\d{{3}}){{2,}})\s*$"
    )
