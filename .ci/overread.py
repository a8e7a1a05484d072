"""Make the extension read past an array's end, which a sanitized build must report."""

import numpy as np
from support import models

import ortkit

too_long = np.lib.stride_tricks.as_strided(np.zeros(5000, bool), (5001,))
ortkit.Session(models.identity(bool)).run({"x": too_long})
