"""A result as one HTML file."""

from ortkit._base import checks
from ortkit._base.destinations import check_destinations, replacing
from ortkit._base.files import PathLike
from ortkit.analysis.commands.compare_html import comparison_page
from ortkit.analysis.commands.compare_samples import SampleComparison
from ortkit.analysis.commands.profile import Profile
from ortkit.analysis.commands.profile_html import profile_page


def write_report(
    profile: Profile | SampleComparison, path: PathLike, *, title: str = "Model"
) -> None:
    """Write a profile, or a comparison over samples, as one HTML page."""
    title = checks.text("title", title)
    if isinstance(profile, SampleComparison):
        page = comparison_page(profile, title)
    else:
        page = profile_page(checks.instance_of(Profile)("profile", profile), title)
    check_destinations(checks.path_text("path", path))
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
