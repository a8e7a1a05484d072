"""The name and version of the package that is stood in for."""

from ortkit.compat.runtime import get_version_string

package_name = "onnxruntime"
__version__ = get_version_string()
