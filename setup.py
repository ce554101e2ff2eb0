"""Compiles the modules that import `cython`. Everything else is in pyproject.toml."""

import copy
import os
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE_DIRECTORY = Path("src")
COMPILED_SOURCES = sorted(
    path for path in SOURCE_DIRECTORY.rglob("*.py") if "\nimport cython\n" in path.read_text(encoding="utf-8")
)
# These modules benefit from wider SIMD registers and are compiled once per variant. `_cpu.py` selects one at import.
VECTORIZED_MODULES = {
    "batches",
    "moments",
    "row_kernels",
    "batch_kernels",
    "wide_kernels",
    "loss_moments",
    "quantile_sketch",
    "agreement",
    "errors",
    "logarithmic",
    "relative",
    "variance",
    "coded_rows",
    "selection",
    "counting_sort",
    "code_kernels",
    "hash_table",
    "pending_sums",
    "string_array",
    "string_dictionary",
    "tiled_curve",
    "short_window_curve",
    "structural_index",
    "histogram_kernels",
}
# Loops in these modules have so few iterations that vectorization overhead exceeds the gain.
SHORT_LOOP_MODULES = ("superaccumulator", "exact_sums", "moments", "pending_sums", "hash_table", "string_dictionary")
VARIANTS = {
    "avx2": {"msvc": ["/arch:AVX2"], "unix": ["-mavx2", "-mbmi2"]},
    "avx512": {"msvc": ["/arch:AVX512"], "unix": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mbmi2"]},
}
IS_SANITIZED = bool(os.environ.get("STREAMSCORE_SANITIZE"))
SANITIZER_FLAGS = ["-fsanitize=address,bounds", "-fno-sanitize-recover=all"] * IS_SANITIZED


def get_compiler_flags(compiler: str, variant: str, module: str) -> list[str]:
    """Return flags for strict IEEE arithmetic without fused multiply-add, so that all variants are bit-identical."""
    simd_flags = VARIANTS.get(variant, {}).get("msvc" if compiler == "msvc" else "unix", [])
    if compiler == "msvc":
        return ["/O2", "/fp:precise", "/DSTREAMSCORE_PREFETCH=(void)", *simd_flags]
    ieee_flags = ["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
    optimization_flags = ["-O1", "-g"] if IS_SANITIZED else ["-O3", "-g0", "-Wno-array-bounds"]
    optimization_flags += ["-fno-tree-vectorize"] * (module in SHORT_LOOP_MODULES)
    prefetch_flag = "-DSTREAMSCORE_PREFETCH=__builtin_prefetch"
    return [*ieee_flags, *optimization_flags, prefetch_flag, *simd_flags, *SANITIZER_FLAGS]


class VariantBuildExt(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extension(self, extension: Extension) -> None:
        *_, variant, module = extension.name.split(".")
        extension.extra_compile_args = get_compiler_flags(self.compiler.compiler_type, variant, module)
        extension.extra_link_args = SANITIZER_FLAGS
        # The variants share a C file, so each needs its own directory for object files.
        builder = copy.copy(self)
        builder.build_temp = os.path.join(self.build_temp, variant)
        build_ext.build_extension(builder, extension)

    def copy_extensions_to_source(self) -> None:
        for extension in self.extensions:
            SOURCE_DIRECTORY.joinpath(*extension.name.split(".")[:-1]).mkdir(exist_ok=True)  # the variant's directory
        super().copy_extensions_to_source()


def create_variant_extension(extension: Extension, variant: str) -> Extension:
    variant_extension = copy.copy(extension)
    package, _, module = extension.name.rpartition(".")
    variant_extension.name = f"{package}.{variant}.{module}"
    return variant_extension


extensions = cythonize(
    [
        Extension(
            ".".join(source.relative_to(SOURCE_DIRECTORY).with_suffix("").parts),
            [source.as_posix()],
            include_dirs=[numpy.get_include()],
            define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        )
        for source in COMPILED_SOURCES
    ],
    build_dir="build/cython",
    include_path=["src"],
    compiler_directives={
        "language_level": 3,
        "auto_pickle": False,
        "cdivision": True,
        "infer_types": True,
    },
)
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    vectorized = [extension for extension in extensions if extension.name.split(".")[-1] in VECTORIZED_MODULES]
    extensions += [create_variant_extension(extension, variant) for variant in VARIANTS for extension in vectorized]

# A sanitized build must not share object files with a release build.
setup(
    ext_modules=extensions,
    cmdclass={"build_ext": VariantBuildExt},
    options={"build": {"build_base": "build/checked" if IS_SANITIZED else "build"}},
)
