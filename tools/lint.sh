#!/usr/bin/env bash
# Run by `./tdslw lint`, after a build: clang-tidy needs its compile commands and generated headers.
set -euo pipefail

# Files that git tracks or could track. The folders in test/golden hold generated code.
sources() {
  git ls-files -z --cached --others --exclude-standard -- "$@" ':!:test/golden/*/*'
}

sources '*.h' '*.cc' '*.cuh' '*.cu' | xargs -0 clang-format --dry-run --Werror

ruff check --quiet
ruff format --check --quiet
sources '*.py' ':!:test' | xargs -0 --no-run-if-empty mypy --strict

# Device code is checked where it is built on the emulator's headers.
toolchain=$PWD/.pixi/envs/default
sources '*.cc' '*.cu' | xargs -0 -n 1 -P "$(nproc)" clang-tidy --quiet -p build \
  --extra-arg="--gcc-toolchain=$toolchain" \
  --extra-arg="--sysroot=$toolchain/x86_64-conda-linux-gnu/sysroot"
