"""Selects the build variant of the vectorized modules that the CPU supports."""

import os

import numpy as np

# Each variant needs one of these feature groups. NumPy 2.4 renamed them after the x86-64 microarchitecture levels.
_FEATURE_GROUPS = {"avx512": {"X86_V4", "AVX512_SKX"}, "avx2": {"X86_V3", "AVX2"}}
_SIMD_EXTENSIONS = np.show_config("dicts").get("SIMD Extensions", {})
_CPU_FEATURES = {*_SIMD_EXTENSIONS.get("baseline", ()), *_SIMD_EXTENSIONS.get("found", ())}
SUPPORTED_VARIANTS = [*(name for name, groups in _FEATURE_GROUPS.items() if groups & _CPU_FEATURES), "baseline"]
VARIANT = os.environ.get("STREAMSCORE_CPU") or SUPPORTED_VARIANTS[0]
if VARIANT not in SUPPORTED_VARIANTS:
    raise ImportError(f"STREAMSCORE_CPU must be one of {', '.join(SUPPORTED_VARIANTS)} on this CPU, not {VARIANT!r}")


def prefer_variant(package_path: list[str]) -> None:
    """Prepend the `VARIANT` directory to `package_path`. Modules without a variant use the baseline build."""
    if VARIANT != "baseline":
        package_path.insert(0, os.path.join(package_path[0], VARIANT))
